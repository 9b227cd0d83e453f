"""A module per command: flags in, parts wired, text out."""
