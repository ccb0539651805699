"""Stand-ins for the hardware libraries, quirks included, to sit under the board's real drivers.

The nozzle process loads the pins each time it starts, so they use the standard library alone.
"""
