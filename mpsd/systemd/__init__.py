"""mpsd as a systemd service: writing its units, and asking systemd about them."""
