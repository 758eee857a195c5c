"""Stored models, and the fleets of sessions that follow them."""
