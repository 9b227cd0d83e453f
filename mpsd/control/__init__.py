"""NVIDIA's control daemon: its launch, front end and log, and finding it again."""
