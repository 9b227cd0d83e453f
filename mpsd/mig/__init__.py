"""MIG partitions: what each GPU should have, and making it so."""
