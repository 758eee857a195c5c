"""Interacting multiple models: Gaussian filters, and a Markov chain that moves between them."""
