"""Conjugate models: rates, shares and averages, with exact posteriors."""
