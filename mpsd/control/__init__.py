"""NVIDIA's control daemon: directory layout, process, front end and log."""
