"""A module per command: flags in, text out."""
