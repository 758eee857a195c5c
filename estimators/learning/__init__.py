"""Learning a linear model's noise from its readings."""
