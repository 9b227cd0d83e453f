"""One resource's socket, and its registration with whichever kubelet runs now."""

import logging
import zlib
from contextlib import suppress
from pathlib import Path

import anyio
from grpclib.server import Server

from mpsd.errors import HostError
from mpsd.host import files
from mpsd.host.timing import Backoff
from mpsd.kubelet import api
from mpsd.kubelet.service import OPTIONS, ResourceService
from mpsd.spec import short_name

_REGISTER_TIMEOUT_S = 15.0  # the kubelet dials back meanwhile, and gives that 10 s
_FIRST_WATCH_S = 5.0
_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 5.0
_STEADY_S = 10.0

log = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, directory: Path, service: ResourceService) -> None:
        self.service = service
        # Short, for sockaddr_un, and yet unique.
        digest = f"{zlib.crc32(service.resource.encode()):08x}"
        self.path = directory / f"mpsd-{short_name(service.resource)[:24]}-{digest}.sock"
        self.problem = ""
        self.due: float | None = None  # when `keep` has more to do, even if nothing happens
        self._kubelet = directory / api.KUBELET_SOCKET
        self._server: Server | None = None
        self._bound: tuple[int, ...] = ()
        self._registered_with: tuple[int, ...] = ()
        self._registered_at = self._retry_at = 0.0
        self._backoff = Backoff(_FIRST_RETRY_S, _LAST_RETRY_S)
        self._contested = False

    @property
    def is_bound(self) -> bool:
        return self._server is not None and files.stamp(self.path) == self._bound

    async def keep(self, rival: str) -> None:
        """Register if that is due. Beside a rival, neither register nor hang up.

        At the end of any stream for a name, the kubelet drops the plugin that registered last.
        """
        now, kubelet, self.due = anyio.current_time(), files.stamp(self._kubelet), None
        if rival:
            self.problem, self._contested, self.due = rival, True, now + _LAST_RETRY_S
            return
        if kubelet != self._registered_with:
            self._backoff.reset()
            self._retry_at = 0.0
        if self._server is not None:
            if self.is_bound and kubelet == self._registered_with and not self._contested:
                if self.service.watchers:
                    return
                if now < self._registered_at + _FIRST_WATCH_S and not self.service.was_watched:
                    self.due = self._registered_at + _FIRST_WATCH_S
                    return
            if now > self._registered_at + _STEADY_S:
                self._backoff.reset()
            self._back_off(f"{self.service.resource} has lost the kubelet, and registers again")
        self._contested = False
        if now >= self._retry_at:
            self._registered_with = kubelet
            try:
                await self._register()
                return
            except HostError as error:
                fix = "check that the kubelet runs, and --kubelet-dir"
                self._back_off(f"cannot register {self.service.resource}: {error}; {fix}")
        self.due = self._retry_at

    def _back_off(self, problem: str) -> None:
        self.close()
        self.problem, self._retry_at = problem, anyio.current_time() + self._backoff.next()

    async def _register(self) -> None:
        if not self._registered_with:  # a kubelet that is starting would delete our socket
            raise HostError(f"there is no {self._kubelet}")
        server = Server([self.service])
        try:
            await server.start(path=str(self.path))  # it replaces a socket that was left there
        except OSError as error:
            raise HostError(f"cannot listen on {self.path}: {error.strerror or error}") from None
        self._server, self._bound = server, files.stamp(self.path)
        self.service.was_watched = False
        await api.REGISTER.call(
            self._kubelet,
            _REGISTER_TIMEOUT_S,
            version=api.VERSION,
            endpoint=self.path.name,
            resource=self.service.resource,
            options=OPTIONS,
        )
        self.problem, self._registered_at = "", anyio.current_time()
        self.due = self._registered_at + _FIRST_WATCH_S
        log.info("registered %s with the kubelet", self.service.resource)

    def close(self) -> None:
        if self.is_bound:
            with suppress(OSError):
                self.path.unlink()
        if self._server is not None:
            self._server.close()
            self._server = None
