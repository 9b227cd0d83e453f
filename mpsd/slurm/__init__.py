"""Slurm's gres/mps: an ordinary supervisor for each GPU, for as long as it has `mps` jobs."""
