"""The .deb and the .rpm: `make test-packages`."""
