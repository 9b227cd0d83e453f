"""Keeping NVIDIA's device plugin in step."""
