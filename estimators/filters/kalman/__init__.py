"""The compiled passes of a linear Gaussian model over a block of rows."""
