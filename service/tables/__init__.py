"""Every table format, in and out."""
