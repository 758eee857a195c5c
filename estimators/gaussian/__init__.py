"""The factored Gaussian belief, and the one predict, update and smoother."""
