"""Routes parse, make one call, and answer."""
