"""Models written as formulas, and their extended and unscented filters."""
