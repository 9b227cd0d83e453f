"""A supervisor for NVIDIA's Multi-Process Service."""

__version__ = "0.1.0"
