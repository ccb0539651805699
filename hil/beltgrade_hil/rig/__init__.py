"""The hardware-in-the-loop rig: it plays scenarios to a board and scores what its pins did."""
