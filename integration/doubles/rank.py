"""A job's command: prints what it was given as a line of JSON, and stays until stdin closes.

With `signals` as its argument it then prints the name of each SIGINT, SIGTERM and SIGUSR1.
"""

import json
import os
import signal
import sys

if "signals" in sys.argv:
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(
            each, lambda signum, _: os.write(1, f"{signal.Signals(signum).name}\n".encode())
        )
variables = {name: value for name, value in os.environ.items() if name.startswith("CUDA_")}
os.write(1, json.dumps({"pid": os.getpid(), **variables}).encode() + b"\n")
sys.stdin.read()
