"""Batch fits: running them apart from sensor traffic, storing them, and predicting from them."""
