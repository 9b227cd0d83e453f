"""mpsd under Debian's real Slurm and Open MPI, in a guest of their own."""
