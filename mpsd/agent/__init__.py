"""The node agent: its options, its start, and the wiring of the supervisor to the host."""
