"""The nozzle process, and the vision process's guard over it.

The process imports the standard library and the pin drivers only, so that it restarts quickly.
"""
