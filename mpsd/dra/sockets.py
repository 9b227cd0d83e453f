"""The driver's two sockets. The kubelet finds the first by itself, and asks it for the second."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from grpclib.const import Handler
from grpclib.server import Server

from mpsd.dra.service import VERSION, ClaimService
from mpsd.dra.slices import DRIVER, NEEDS
from mpsd.host import files
from mpsd.kubelet.api import Empty, Message, message, unary

_Info = message("Info", type=(1, str), name=(2, str), endpoint=(3, str), versions=(4, [str]))
_Verdict = message("Verdict", registered=(1, bool), error=(2, str))

log = logging.getLogger(__name__)


def socket_paths(kubelet_root: Path, suffix: str) -> tuple[Path, Path]:
    """That for claims, and that for registration."""
    return (
        kubelet_root / "plugins" / DRIVER / f"dra{suffix}.sock",
        kubelet_root / "plugins_registry" / f"{DRIVER}{suffix}-reg.sock",
    )


class Sockets:
    def __init__(
        self, paths: tuple[Path, Path], claims: ClaimService, on_change: Callable[[], None]
    ) -> None:
        self.problem = ""
        self.registered: bool | None = None  # None until the kubelet has called
        self._endpoint, self._registration = paths
        self._claims, self._on_change = claims, on_change
        self._servers: list[Server] = []
        self._bound: list[tuple[int, ...]] = []

    def __mapping__(self) -> dict[str, Handler]:
        service = "/pluginregistration.Registration"
        return {
            f"{service}/GetInfo": unary(self._get_info, Empty, _Info),
            f"{service}/NotifyRegistrationStatus": unary(self._hear, _Verdict, Empty),
        }

    async def _get_info(self, _: Message) -> Message:
        return _Info(
            type="DRAPlugin", name=DRIVER, endpoint=str(self._endpoint), versions=[VERSION]
        )

    async def _hear(self, verdict: Message) -> Message:
        self.registered, self.problem = verdict.registered, ""
        if verdict.registered:
            log.info("registered %s with the kubelet", DRIVER)
        else:
            self.problem = f"the kubelet refuses {DRIVER}: {verdict.error}; it needs {NEEDS}"
        self._on_change()
        return Empty()

    async def keep(self) -> None:
        """Listen, if either socket has gone. A new one for registration makes the kubelet call."""
        if self._bound == [files.stamp(self._endpoint), files.stamp(self._registration)]:
            return
        self.close()
        self.registered, self.problem = None, ""
        servers = {self._endpoint: Server([self._claims]), self._registration: Server([self])}
        path = self._endpoint
        try:
            files.make_dirs(path.parent)
            for path, server in servers.items():
                await server.start(path=str(path))
                self._servers.append(server)
                self._bound.append(files.stamp(path))
        except OSError as error:
            self.close()
            self.problem = (
                f"cannot listen on {path}: {error.strerror or error}; check --kubelet-root"
            )

    def close(self) -> None:
        for path in (self._registration, self._endpoint):
            with suppress(OSError):
                path.unlink()
        for server in self._servers:
            server.close()
        self._servers, self._bound = [], []
