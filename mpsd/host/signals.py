"""The signals that mpsd's servers act on."""

import signal

ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)  # as for NVIDIA's daemon
ALL = (signal.SIGHUP, *ENDING)
