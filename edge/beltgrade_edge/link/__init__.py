"""The board's link to the trainer: the MQTT protocol, the spool and model updates."""
