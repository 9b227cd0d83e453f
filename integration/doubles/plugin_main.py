"""A stand-in for NVIDIA's device plugin (v0.20.0), with the quirks that matter to mpsd.

    python -m integration.doubles.plugin_main --config-file FILE --mps-root DIR [--name NAME]

- It asks the control daemon under /mps once, with no deadline, and otherwise again in 30 s.
- SIGHUP makes it withdraw, read its config and ask again; the 30 s timer runs on.
- It exits on a config that it refuses.
- SIGHUP in its first moments kills it, although /proc shows a handler.

It registers with a real kubelet too, and starts over when that one restarts. It needs grpcio,
PyYAML, nvidia-ml-py and the control binary on PATH, and shares no code with mpsd.
"""

import argparse
import os
import signal
import sys
import time

FRAGILE_S = 0.1
RETRY_S = 30
SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--name", default="nvidia-device-plugin", help="its cmdline[0]")
    for flag in ("config-file", "mps-root", "mig-strategy"):
        parser.add_argument(f"--{flag}", default=os.environ.get(flag.upper().replace("-", "_")))
    args = parser.parse_args()
    if sys.orig_argv[0] != args.name:
        environment = {**os.environ, "PYTHONEXECUTABLE": sys.executable}
        os.execve(sys.executable, [args.name, *sys.orig_argv[1:]], environment)

    signal.signal(signal.SIGHUP, die_of)
    time.sleep(FRAGILE_S)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # before gRPC starts its threads
    serve(args)


def die_of(signum, _frame):
    signal.signal(signum, signal.SIG_DFL)
    signal.raise_signal(signum)


def serve(args):
    from integration.doubles import plugin_server  # slow, so not while SIGHUP is fatal

    retry_at = None
    while True:
        kubelet = plugin_server.kubelet_identity()
        with plugin_server.offering(args) as complete:
            if not complete:
                print(f"Failed to start one or more plugins. Retrying in {RETRY_S}s...", flush=True)
                retry_at = time.monotonic() + RETRY_S
            while (received := signal.sigtimedwait(SIGNALS, 0.5)) is None:
                if retry_at is not None and time.monotonic() >= retry_at:
                    retry_at = None
                    break
                if plugin_server.kubelet_identity() not in (kubelet, None):
                    break
            if received and received.si_signo != signal.SIGHUP:
                return
            if received:
                print("Received SIGHUP, restarting.", flush=True)


if __name__ == "__main__":
    main()
