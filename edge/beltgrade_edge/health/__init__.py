"""The board's alarms and counters, and the local ways to read them."""
