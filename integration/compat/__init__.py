"""What the last release offered keeps working: its record is in released/."""
