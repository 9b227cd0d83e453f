"""Text to Config. Each input form is one reader; nothing here does I/O."""
