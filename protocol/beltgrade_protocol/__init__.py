"""What boards and the trainer say to each other, and the MQTT client that carries it."""
