"""Measuring copies of a command on one GPU, time-sliced and under a private daemon."""
