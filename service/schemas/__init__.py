"""What clients send and receive. Each model spec builds its estimator."""
