"""Tests in a QEMU guest, where systemd and SELinux are real."""
