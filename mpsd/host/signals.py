"""The signals that the supervisor and the holder act on. They are held back until then."""

import signal

ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)  # as for NVIDIA's daemon
ALL = (signal.SIGHUP, *ENDING)
