"""Prometheus metrics, in a file or over HTTP."""
