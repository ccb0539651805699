"""A simulated camera, and stand-ins for the pin libraries to sit under the board's real drivers.

The nozzle process loads the pins each time it starts, so they use the standard library alone.
"""
