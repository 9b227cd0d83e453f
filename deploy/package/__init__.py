"""The .deb and the .rpm. `make packages` runs `python -m deploy.package`."""
