"""Shares as devices of the Container Device Interface, for Podman, Docker and the kubelet."""
