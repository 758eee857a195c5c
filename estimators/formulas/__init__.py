"""Formulas: text -> checked tape -> values. They are parsed, never executed as code."""
