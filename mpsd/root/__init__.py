"""mpsd's directory: its layout, lock, status file and markers."""
