"""The durable log of sessions and their readings."""
