"""What the stand-in's programs share. The front end runs once per probe, so imports are few."""

import os
import sys
import time

MESSAGE_BYTES = 1 << 16


def pipe_dir() -> str:
    return os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")


def switched_on(name: str) -> bool:
    return os.path.exists(os.path.join(os.path.dirname(sys.argv[0]), name))


def log(program: str, text: str, pid: int | None = None) -> None:
    now = time.time()
    stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now))
    head = f"[{stamp}.{int(now % 1 * 1000):03} {program} {pid or os.getpid():5}]"
    try:
        os.write(1, os.fsencode("".join(f"{head} {line}\n" for line in text.splitlines())))
    except OSError:
        return  # a full disk or a dead reader does not stop the real ones either
