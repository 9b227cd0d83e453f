"""A stand-in for NVIDIA's MPS programs, with driver 550's replies, files and quirks.

Unlike the real ones it runs servers and clients without a GPU. What needs no GPU is held to the
real binaries by integration/test_contract.py. The rest follows what driver 580 did on an H200, and
failing that NVIDIA's documentation.

The messages on its sockets are its own. A connection opens with `UI` or `CLIENT`. A client is
answered `0 <server pid> <thread percentage> <device>=<MiB>...`, or with a CUDA error code, and
is a client until either side hangs up. It sends `fault` to use a bad pointer. That fails all the
clients of a daemon with one GPU; with several, the others are taken to be on other GPUs.

An empty file beside the launchers changes its behaviour:

    multiuser      accept -multiuser-server, as drivers from 555 do
    no-status      lack get_server_status, as 535 does
    servers-fail   a server exits at once, as a real one does without a usable GPU
    servers-slow   a server gets ready only once this file is gone
    servers-hang   a server never gets ready
    servers-stay   a server outlives its daemon, as one that is stuck does
    clients-stay   terminate_client fails
"""
