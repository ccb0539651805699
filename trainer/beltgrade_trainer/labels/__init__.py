"""Where labels come from: people, uploads and the lab."""
