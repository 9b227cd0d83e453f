"""`mpsd dra`, between a stand-in kubelet and an API server."""
