"""Who a daemon serves, who waits for it, and whose work a fault has ended."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

from mpsd.control.log import LogNews
from mpsd.root.layout import SEE_ITS_LOG
from mpsd.service import IncidentKind
from mpsd.spec import must_queue
from mpsd.status import Client, Loss, LostClient
from mpsd.supervisor.ports import Neighbours
from mpsd.supervisor.state import DaemonRecord

_SERVER_ENDED, _DAEMON_DIED = "their MPS server ended", "the control daemon died"

log = logging.getLogger(__name__)


def behind_another_user(
    arrivals: Iterable[tuple[int, int]],
    owners: set[int],
    uid_of: Callable[[int], int | None],
    *,
    multi_user: bool,
) -> dict[int, int]:
    """Of arrivals, as uid by pid, those that still run and have no server of their own."""
    return {
        pid: uid
        for pid, uid in arrivals
        if must_queue(uid, owners, multi_user=multi_user) and uid_of(pid) == uid
    }


def queue_warning(who: str, uid: int, owner: int, name: str) -> str:
    return (
        f"{who} of uid {uid} waits for the clients of uid {owner} to leave {name}, as a server "
        "takes one uid at a time; run all jobs as one uid (runAsUser), or set sharing.mps.multiUser"
    )


class Roster:
    """A client is described when it is first seen: one that has failed is often gone at once."""

    def __init__(
        self,
        neighbours: Neighbours,
        record: DaemonRecord,
        on_incident: Callable[[IncidentKind, str, tuple[LostClient, ...]], None],
    ) -> None:
        self.on_incident = on_incident
        self.last_loss, self.lost = record.last_loss, record.lost_clients
        self._neighbours, self._name = neighbours, record.spec.title
        self._multi_user = record.spec.multi_user
        self.present = self._living(record.clients)
        self._servers: frozenset[int] = frozenset()
        self._mourned: frozenset[int] = frozenset()  # servers whose clients have been reported
        self._gone: tuple[LostClient, ...] = ()  # between the last two readings
        self._ended: frozenset[int] = frozenset()  # servers, between the last two readings
        self._failure_logged = False  # in the last news, which may be ahead of the last reading
        self._faulted: int | None = None
        self._culprit: LostClient | None = None
        self._end_recorded = False
        self._fresh = False  # `present` is as of the daemon's death
        self._arrivals: dict[int, int] = {}  # uid by pid: in the log, and not yet listed

    def saw(self, servers: Iterable[int], clients: Sequence[Client]) -> None:
        before, self._servers = self._servers, frozenset(servers)
        known = {each.pid: each for each in self.present}
        pids = [client.pid for client in clients if client.server not in self._mourned]
        self._gone = tuple(each for each in self.present if each.pid not in pids)
        self._ended, self._fresh = before - self._servers, False
        self.present = tuple(
            known.get(pid) or self._neighbours.who(pid) or LostClient(pid) for pid in pids
        )
        self._arrivals = self._queued()

    def hear(self, news: LogNews) -> None:
        """After `saw`. A line can be forged, which adds a live process's name and no more."""
        listed = {each.pid for each in self.present}
        for pid, uid in news.arrivals:
            if pid not in listed and self._neighbours.uid(pid) == uid and not self.is_lost(pid):
                self._arrivals[pid] = uid
        known = (*self._gone, *self.present)
        blamed = (each for each in known if each.pid in news.culprits)
        self._culprit = next(blamed, self._culprit if self._culprit in known else None)
        living = self._living(self._gone)
        self._gone = tuple(each for each in self._gone if each.pid not in news.departures)
        ended, self._ended = self._ended, frozenset()
        failed = dict.fromkeys((*living, *self._gone)) if news.server_failures else living
        logged, self._failure_logged = self._failure_logged, bool(news.server_failures)
        if (crashed := ended - self._mourned) and (failed or logged or news.server_failures):
            self._server_lost(f"MPS server {min(crashed)}", tuple(failed))
        if ended:
            self._report(_SERVER_ENDED, tuple(failed))

    def in_fault(self, server: int) -> None:
        if server != self._faulted:
            blame = f"; its log blames {self._culprit}" if self._culprit else ""
            detail = f"a fatal GPU error put MPS server {server} in FAULT{blame}"
            self.on_incident(IncidentKind.FAULT, detail, (*self._gone, *self.present))
            self._faulted, self._culprit = server, None

    def expect_end(self) -> None:
        """mpsd is about to end the daemon on purpose, which is no incident."""
        self._end_recorded = True

    def daemon_lost(self, cause: str) -> None:
        if not self._end_recorded:
            self._end_recorded = True
            self.on_incident(IncidentKind.DAEMON_LOST, cause, self.present)

    def daemon_died(self) -> None:
        """Its server follows within moments, unless it is stuck; then `lose_living` is due."""
        late = (self._neighbours.who(pid) for pid in self._arrivals)
        self.present = (*self._living(self.present), *filter(None, late))
        self._gone, self._arrivals, self._fresh = (), {}, True

    def lose_living(self, *, daemon_lives: bool) -> None:
        """For an end that may lie a while back, since when some may have finished in peace."""
        self.present, self._gone = self.present if self._fresh else self._living(self.present), ()
        if not daemon_lives:
            self.daemon_lost(_DAEMON_DIED)
        elif self.present:
            self._server_lost("the MPS server", self.present)
        self.lose_all(_SERVER_ENDED if daemon_lives else _DAEMON_DIED)

    def lose_all(self, cause: str) -> None:
        self._report(cause, (*self._gone, *self.present))
        self.present, self._mourned = (), self._servers

    def is_lost(self, pid: int) -> bool:
        return self.last_loss is not None and self.last_loss.includes(pid, self._neighbours.who)

    @property
    def queue(self) -> str:
        """Who waits behind another user's clients, and the fix."""
        owners = self._server_uids() if self._arrivals else set()
        for pid, uid in sorted(self._queued().items()) if owners else ():
            who = str(self._neighbours.who(pid) or LostClient(pid))
            return queue_warning(who, uid, min(owners), self._name)
        return ""

    def _server_lost(self, server: str, clients: tuple[LostClient, ...]) -> None:
        log.warning("%s: %s has crashed or was killed; %s", self._name, server, SEE_ITS_LOG)
        self.on_incident(IncidentKind.SERVER_LOST, f"{server} crashed or was killed", clients)

    def _queued(self) -> dict[int, int]:
        if not (self._arrivals and self.present):
            return {}
        listed = {each.pid for each in self.present}
        unlisted = (each for each in self._arrivals.items() if each[0] not in listed)
        return behind_another_user(
            unlisted, self._server_uids(), self._neighbours.uid, multi_user=self._multi_user
        )

    def _server_uids(self) -> set[int]:
        return {uid for uid in map(self._neighbours.uid, self._servers) if uid is not None}

    def _living(self, clients: Iterable[LostClient]) -> tuple[LostClient, ...]:
        return tuple(each for each in clients if each.lives(self._neighbours.who))

    def _report(self, cause: str, clients: tuple[LostClient, ...]) -> None:
        self._gone = ()
        if clients:
            self.last_loss, self.lost = Loss(time.time(), cause, clients), self.lost + len(clients)
            log.error("%s: %s", self._name, self.last_loss)
