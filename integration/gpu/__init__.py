"""On a real GPU, with the node's own driver and MPS programs: `make test-gpu`.

These change no setting of a GPU. They want GPU 0 to be Volta or later, in the default compute mode,
with about 10 GiB free. Some make a job fault, which the kernel logs as Xid 31. Those that need root
or a second GPU are skipped without.
"""
