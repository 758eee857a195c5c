"""Estimators: NumPy in, NumPy out. Nothing here knows of HTTP, tables or storage."""
