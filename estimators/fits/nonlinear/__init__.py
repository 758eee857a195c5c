"""Least squares for a formula of columns and parameters."""
