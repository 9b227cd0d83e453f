"""GPU values, the driver interface and its NVML implementation."""
