"""The parts of a running service: processes, threads, ports, locks and metrics."""
