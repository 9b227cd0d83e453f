"""A stand-in for NVIDIA's MPS programs, with driver 550's replies, files and quirks.

Unlike the real ones it runs servers and clients without a GPU. What needs no GPU is held to the
real binaries by integration/test_contract.py; the rest follows NVIDIA's documentation.

The messages on its sockets are its own. A connection opens with `UI` or `CLIENT`. A client is
answered `0 <server pid> <thread percentage> <device>=<MiB>...`, or with a CUDA error code, and
is a client until either side hangs up.

An empty file beside the launchers changes its behaviour:

    multiuser      accept -multiuser-server, as newer drivers do
    servers-fail   a server exits at once, as a real one does without a usable GPU
    servers-hang   a server never gets ready
    clients-stay   terminate_client fails
"""
