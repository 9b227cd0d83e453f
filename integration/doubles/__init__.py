"""Stand-ins for what mpsd works with."""
