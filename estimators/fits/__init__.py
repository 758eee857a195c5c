"""Design matrices and the families of fit."""
