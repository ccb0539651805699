"""Getting verdicts, samples and health to the trainer, through a spool on disk."""
