"""Classifiers: from a labelled table to a stored model, and from new rows to actions."""
