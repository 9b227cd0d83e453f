"""mpsd, which signals itself just before a chosen step: stepped.py TRAP_FILE COMMAND...

A step is whatever changes the world: starting a process, or making, replacing or removing a
file. Steps count from when TRAP_FILE appears. It holds a signal's name, and a step's number or
the name of a file that is to be made. The trap goes off once, and removes TRAP_FILE.
"""

import os
import signal
import sys
from pathlib import Path

from mpsd.cli.main import main

TRAP = Path(sys.argv[1])
PID = os.getpid()
steps = 0


def describe(event, arguments):
    """The name of the file that the step makes, else any text. None if it is no step."""
    if event == "os.rename":
        return os.path.basename(arguments[1])
    if event == "open" and arguments[2] & os.O_CREAT and not isinstance(arguments[0], int):
        name = os.path.basename(arguments[0])
        return None if name.endswith(".tmp") else name  # its rename is the step
    if event == "os.remove" and arguments[0] != str(TRAP) and os.path.lexists(arguments[0]):
        return event
    return event if event in ("os.fork", "subprocess.Popen") else None


def on_event(event, arguments):
    global steps  # noqa: PLW0603
    if (step := describe(event, arguments)) and os.getpid() == PID and TRAP.exists():
        steps += 1
        name, when = TRAP.read_text().split()
        if when in (step, str(steps)):
            steps = 0
            TRAP.unlink()
            os.write(2, f"{name} before {step}\n".encode())
            os.kill(PID, signal.Signals[name])


sys.dont_write_bytecode = True  # which would count as steps
sys.addaudithook(on_event)
sys.exit(main(sys.argv[2:]))
