"""What a board is set to do: its config, its calibration, and the settings that change live."""
