"""Posteriors that have no closed form: as draws, with a measure of their own reliability."""
