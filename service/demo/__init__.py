"""Simulated sensors to look around with, for `estimand serve --demo`."""
