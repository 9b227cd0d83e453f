"""The process that holds a private daemon for as long as any rank is connected to it.

The ranks of a step meet at an abstract socket. Binding it elects the one who starts the steward,
the name goes with the steward however that ends, and a killed rank's connection closes by itself.
"""

import os
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from mpsd import codec
from mpsd.errors import HostError, MpsdError
from mpsd.host import descriptors, linux
from mpsd.host.peer import peer_of
from mpsd.job.command import RELAYED
from mpsd.job.daemon import PrivateDaemon, private_daemon
from mpsd.job.plan import JobPlan


class Message(NamedTuple):
    """A rank gets two: one when it may start, and one when it has left or the daemon has."""

    error: str = ""
    root: str = ""
    limits: str = ""
    steward: int = 0  # its pid, for the rank after which it exits
    server_error: str = ""


def limits_of(plan: JobPlan) -> str:
    memory = dict.fromkeys(gpu.memory_limit_mib for gpu in plan.spec.gpus)
    sizes = " or ".join(f"{mib} MiB" if mib else "all memory" for mib in memory)
    return f"{plan.spec.active_thread_percentage} % of threads and {sizes}"


def serve(listener: socket.socket, plan: JobPlan, control_binary: Path | None) -> NoReturn:
    """In a fork of the first rank, which is connected already."""
    ranks: list[socket.socket] = []
    last_word = Message("the daemon's steward failed")
    try:
        _detach(listener.fileno())
        listener.setblocking(False)
        ranks += _arrivals(listener)
        with private_daemon(plan, control_binary) as daemon:
            last_word = _hold(daemon, limits_of(plan), listener, ranks)
    except MpsdError as error:
        last_word = Message(str(error))
    except OSError as error:
        last_word = Message(f"cannot set up a private daemon: {error}; check that path or limit")
    except Exception as error:  # nobody would see a traceback
        last_word = Message(f"{last_word.error}: {error!r}")
    finally:
        # Those who have come since are turned away by the exit, and elect another steward.
        _tell(ranks, last_word._replace(steward=os.getpid()))
        os._exit(0)


def _detach(keep: int) -> None:
    """Leave the rank's terminal, streams and processor: it may end long before the others."""
    os.setsid()
    for signum in RELAYED:  # a launcher may signal all of a job, and the daemon inherits this
        signal.signal(signum, signal.SIG_IGN)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    descriptors.close_all_but(keep)
    descriptors.lift_limit()  # for the ranks' connections
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.cpu_count() or 1))  # the job's cpuset still bounds it


def _hold(
    daemon: PrivateDaemon, limits: str, listener: socket.socket, ranks: list[socket.socket]
) -> Message:
    """Returns the last word for those who are still in `ranks`."""
    daemon.verify()
    welcome = Message(root=str(daemon.layout.root), limits=limits)
    _tell(ranks, welcome)
    death = linux.pidfd_open(daemon.control.identity.pid)
    while True:
        ready = select.select([death, *map(socket.socket.fileno, (listener, *ranks))], [], [])[0]
        if death in ready:
            return Message(daemon.obituary())
        if arrivals := _arrivals(listener):
            try:
                daemon.verify()
            except HostError as error:
                _dismiss(arrivals, Message(str(error)))
            else:
                _tell(arrivals, welcome)
                ranks += arrivals
        if leaving := [rank for rank in ranks if rank.fileno() in ready]:
            goodbye = Message(server_error=daemon.news().server_error)
            if leaving == ranks:
                return goodbye
            _dismiss(leaving, goodbye)
            ranks[:] = [rank for rank in ranks if rank not in leaving]


def _arrivals(listener: socket.socket) -> list[socket.socket]:
    """Any user can connect to an abstract socket."""
    found = []
    with suppress(BlockingIOError):
        while True:
            connection, _ = listener.accept()
            if peer_of(connection).uid == os.geteuid():
                found.append(connection)
            else:
                connection.close()
    return found


def _tell(ranks: list[socket.socket], message: Message) -> None:
    for rank in ranks:
        with suppress(OSError):
            rank.send(codec.pack(message))


def _dismiss(ranks: list[socket.socket], message: Message) -> None:
    _tell(ranks, message)
    for rank in ranks:
        rank.close()
