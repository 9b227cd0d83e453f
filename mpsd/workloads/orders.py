"""An order to evict, and how it reaches the supervisor: a line of JSON each way, on a socket."""

import socket
from pathlib import Path
from typing import NamedTuple

from mpsd import codec
from mpsd.errors import HostError
from mpsd.root.layout import Layout
from mpsd.root.status_file import counts_our_pids, read_status

NOT_PERMITTED = "only root and mpsd's own user may evict; run this as root"


class Order(NamedTuple):
    """One of the first four says whom."""

    pid: int | None = None
    pod: str | None = None  # namespace/name
    container: str | None = None  # the start of its id
    job: str | None = None
    dry_run: bool = False

    @property
    def target(self) -> str:
        whom = zip(self._fields, self[:4], strict=False)
        return next((f"{kind} {value}" for kind, value in whom if value), "nobody")


class Answer(NamedTuple):
    done: tuple[str, ...] = ()  # a line for each client
    error: str = ""


def socket_path(layout: Layout) -> Path:
    return layout.own_dir / "evict"


def line_of(message: Order | Answer) -> bytes:
    return codec.pack(message) + b"\n"


def send(layout: Layout, order: Order, timeout_s: float) -> Answer:
    status = read_status(layout)
    if order.pid and status.pid is not None and not counts_our_pids(status):
        raise HostError("mpsd counts pids in another PID namespace; run this in its container")
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout_s)
            connection.connect(str(socket_path(layout)))
            connection.sendall(line_of(order))
            with connection.makefile("rb") as reply:
                return codec.unpack(Answer, reply.readline())
    except PermissionError:
        raise HostError(NOT_PERMITTED) from None
    except (FileNotFoundError, ConnectionRefusedError):
        raise HostError(
            f"no supervisor takes orders on {layout.root}, as when MPS is off or mpsd is of an "
            "earlier release; start or restart it, or pass its --root"
        ) from None
    except (OSError, ValueError) as error:
        cause = error if isinstance(error, OSError) else "it hung up"
        raise HostError(
            f"the supervisor gave no answer ({cause}); see `mpsd status` and `mpsd incidents` for "
            "what it has done"
        ) from None
