"""Wait on events, with a deadline that only a real failure reaches."""

import time

from mpsd.host import procfs

DEADLINE_S = 60
alive = procfs.is_alive


def eventually(check, what="", within_s=DEADLINE_S):
    """Call `check` until its result is true, and return that. It may assert instead."""
    deadline, pause = time.monotonic() + within_s, 0.002
    while True:
        late = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except AssertionError:
            if late:
                raise
        assert not late, f"waited {within_s} s for {what or check}"
        time.sleep(pause := min(pause * 1.5, 0.05))


def wait_stopped(pid):
    eventually(lambda: procfs.stat(pid).state == "T", f"{pid} to stop")


def wait_gone(*pids):
    eventually(lambda: not any(map(alive, pids)), f"the end of {pids}")


def wait_text(path, text):
    return eventually(lambda: path.exists() and text in (now := path.read_text()) and now, text)
