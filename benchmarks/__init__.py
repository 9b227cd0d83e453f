"""mpsd measured beside the floor, `sleep infinity` and NVIDIA's daemon. Run `make bench`."""
