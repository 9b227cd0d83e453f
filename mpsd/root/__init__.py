"""mpsd's directory: its layout, lock, status file, markers and holds."""
