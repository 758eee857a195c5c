"""The specs of batch fits. Each fits its kind to a sample, and says what it found."""
