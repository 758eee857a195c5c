"""From labelled rows to the probability of each class."""
