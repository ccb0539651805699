"""The MQTT client that boards and the trainer share."""
