"""Filter families, each behind the protocol in `protocol.py`."""
