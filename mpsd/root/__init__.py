"""mpsd's directory: its layout, and the files through which its processes hear of each other."""
