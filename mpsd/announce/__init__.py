"""Readers of Status: the status file, markers, systemd, the device plugin and metrics."""
