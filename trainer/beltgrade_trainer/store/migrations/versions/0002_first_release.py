"""The oldest store that a release wrote. New stores are made whole, by `store/creation.py`."""

revision = "0002"
down_revision = None
