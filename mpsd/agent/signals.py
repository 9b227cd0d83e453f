"""The signals that the supervisor acts on. They are held back until it can."""

import signal

ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)  # as for NVIDIA's daemon
ALL = (signal.SIGHUP, *ENDING)
