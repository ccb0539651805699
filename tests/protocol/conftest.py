from tests.edge.outbox.conftest import broker

__all__ = ["broker"]
