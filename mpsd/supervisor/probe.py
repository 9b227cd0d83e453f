"""The probe: can this daemon take a new client, and if not, may it be replaced?"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import anyio

from mpsd.control.commands import BusyError, ControlError, ServerError, SilentError
from mpsd.control.front_end import NO_DAEMON
from mpsd.control.log import REPEATED_FAILURES, LogNews
from mpsd.errors import HostError
from mpsd.host.process import unkillable
from mpsd.plan.limits import MULTI_USER_DRIVER
from mpsd.root.layout import SEE_ITS_LOG
from mpsd.service import IncidentKind
from mpsd.spec import DaemonSpec
from mpsd.supervisor.daemon_run import (
    DaemonRun,
    LimitsError,
    TamperedError,
)
from mpsd.supervisor.gpu_claims import GpuClaims
from mpsd.supervisor.lifecycle import Event, Outcome
from mpsd.supervisor.ports import Daemon, DaemonHost

_MISSES = 2
_BUSY_TRIES = 4
_RETRY_S = 0.03
_FAULT_GRACE_S = 1.0  # between SIGTERM and giving up on SIGKILL: it has no work left to finish
_FAILURE_WINDOW_S = 60.0


class Probe:
    """One resource's, across its daemons."""

    def __init__(
        self,
        host: DaemonHost,
        hardware: GpuClaims,
        withdraw: Callable[[str], None],
        patience_s: float,
    ) -> None:
        """`withdraw` ends readiness at once, ahead of a slow look at what to do next.

        A server may take `patience_s` to start.
        """
        self._patience_s = patience_s
        self._cleared_servers: tuple[int, ...] = ()  # they looked stuck, but cuInit passed
        self.server_exits = 0
        self._host = host
        self._hardware = hardware
        self._withdraw = withdraw
        self._failed_at: deque[float] = deque(maxlen=REPEATED_FAILURES)
        self._server_error = ""
        self._server_exited = False  # and no client has been served or tried since

    async def examine(self, run: DaemonRun, daemon: Daemon, wanted: DaemonSpec) -> Outcome:
        """VERIFIED, OBSTRUCTED, or LOST for a daemon that may be replaced."""
        async with run.turn:
            return await self._examine(run, daemon, wanted)

    async def _examine(self, run: DaemonRun, daemon: Daemon, wanted: DaemonSpec) -> Outcome:
        doubt = ""
        try:
            await self._verify(run, daemon, wanted)
        except SilentError as silence:
            run.read_log()
            return await self._judge_silence(run, daemon, silence)
        except (LimitsError, ServerError) as error:
            return Outcome(Event.OBSTRUCTED, str(error))
        except BusyError as error:
            if run.record.fell_silent:
                still = SilentError(f"the control daemon has stopped answering, and {error}")
                return await self._judge_silence(run, daemon, still)
            if not run.record.verified:
                return Outcome(Event.OBSTRUCTED, f"cannot set the limits: {error}")
            doubt = f"not probed: {error}"
        news = run.read_log(relay=not run.record.client_fault)
        self._count(news.server_failures, news.server_error)
        if server := await run.server_in_fault(answered=not doubt):
            return await self._judge_fault(run, server)
        await self._check_servers(run, daemon, news)
        if not (doubt or run.clients) and (why := self._outdated(run, wanted)):
            return Outcome(Event.LOST, f"replacing the control daemon, which has no clients: {why}")
        if not self._hardware.reachable(run.record.spec):
            return Outcome(Event.OBSTRUCTED, self._hardware.describe_losses(wanted))
        if self._hardware.has_gone(run.record.spec):
            return Outcome(Event.OBSTRUCTED, self._hardware.why_gone(run.record.spec.gpus[0]))
        if run.record.client_fault:
            return Outcome(Event.OBSTRUCTED, run.record.client_fault)
        if not doubt and (unset := run.record.unset_servers):
            doubt = f"MPS server {unset[0]} gets the new limits once it has started"
        return Outcome(Event.VERIFIED, doubt)

    def cause_of_death(self, run: DaemonRun, daemon: Daemon) -> str:
        last_line = run.read_log(relay=run.record.verified).last_line
        run.roster.daemon_died()
        if run.record.spec.multi_user and last_line == NO_DAEMON:  # it ran as a front end
            return (
                f"this control binary has no multi-user mode (it came with {MULTI_USER_DRIVER}); "
                "upgrade the driver, or remove sharing.mps.multiUser"
            )
        cause = f"the control daemon {daemon.describe_exit()}"
        run.roster.daemon_lost(cause)
        if run.record.verified:
            return cause
        said = f", saying {last_line!r}" if last_line else ""
        return f"{cause} as it started{said}; {SEE_ITS_LOG}, and run `mpsd doctor`"

    def degraded_reason(self, run: DaemonRun | None, wanted: DaemonSpec | None) -> str:
        reasons = [self._hardware.describe_losses(wanted)] if wanted else []
        if run and wanted and (back := self._come_back(run, wanted)):
            reasons.append(f"it started without GPU {back}, and is replaced once it has no clients")
        since = anyio.current_time() - _FAILURE_WINDOW_S
        if len(self._failed_at) == REPEATED_FAILURES and self._failed_at[0] > since:
            reasons.append(f"its log says that servers keep failing{self._quote()}")
        if run and run.fault_is_unproven:
            reasons.append("its log reports a fatal GPU error; mpsd needs libcuda to confirm that")
        return "; ".join(filter(None, reasons))

    async def _verify(self, run: DaemonRun, daemon: Daemon, wanted: DaemonSpec) -> None:
        misses = refusals = 0
        while True:
            try:
                return await run.verify(daemon, wanted)
            except TamperedError as error:
                self._withdraw(str(error))
                continue
            except (SilentError, BusyError) as error:
                misses += isinstance(error, SilentError)
                refusals += isinstance(error, BusyError)
                if misses == _MISSES or refusals == _BUSY_TRIES:
                    raise
            await anyio.sleep(_RETRY_S)

    async def _judge_silence(self, run: DaemonRun, daemon: Daemon, silence: SilentError) -> Outcome:
        run.record = run.record._replace(fell_silent=True)
        if self._host.servers(daemon.identity):
            self._withdraw(str(silence))
        occupants = await run.occupants(ask_daemon=False)
        if not occupants:
            run.roster.daemon_lost(str(silence))
            return Outcome(Event.LOST, f"{silence}; it has no clients, so it is replaced")
        if daemon.resume():
            return Outcome(Event.OBSTRUCTED, "the control daemon was stopped; it has had SIGCONT")
        return Outcome(
            Event.OBSTRUCTED,
            f"{silence}; it is replaced once this work has finished: {occupants} "
            "(a connection to its socket that stays silent hangs it: look with `ss -xp`)",
        )

    async def _judge_fault(self, run: DaemonRun, server: int) -> Outcome:
        """It refuses every new client until the last that the error has struck has exited."""
        fault = f"MPS server {server} is in FAULT after a fatal GPU error"
        self._withdraw(fault)
        if not run.lose_all_to_fault() and (
            occupants := run.name_clients() or await run.occupants(ask_daemon=False)
        ):
            return Outcome(
                Event.OBSTRUCTED,
                f"{fault}, and takes no new client until those on the faulty GPU have exited; the "
                f"others may be healthy, so it is kept for its {occupants}; end those whose CUDA "
                "calls fail",
            )
        if stuck := await run.end_servers(_FAULT_GRACE_S):
            return Outcome(Event.OBSTRUCTED, f"{fault}, and {unkillable(stuck[0])}")
        return Outcome(Event.OBSTRUCTED, f"{fault}, and has been ended; no client was signalled")

    async def _check_servers(self, run: DaemonRun, daemon: Daemon, news: LogNews) -> None:
        """The daemon answers even when no server can start. The log hints; cuInit decides."""
        fault = run.record.client_fault
        # The hint is kept: the server that the probe listed may have died before the log was read.
        self._server_exited |= bool(news.server_exits)
        if run.clients:
            fault, self._server_exited = "", False
        elif fault or (self._server_exited and not run.servers):
            self._server_exited = False
            fault = await self._try_client(run, daemon)
        elif await self._has_stuck_server(run, daemon):
            fault = await self._try_client(run, daemon)
            self._cleared_servers = () if fault else run.servers
        is_new = fault and not run.record.client_fault
        run.record = run.record._replace(client_fault=fault)
        if is_new:
            run.roster.on_incident(IncidentKind.SERVER_LOST, fault, ())
            self._withdraw(fault)
            with suppress(HostError):
                await self._hardware.survey()  # a lost GPU is one cause

    async def _has_stuck_server(self, run: DaemonRun, daemon: Daemon) -> bool:
        """Its clients hang, and the log says nothing."""
        with suppress(ControlError):
            for server in set(run.servers).difference(self._cleared_servers):
                if await daemon.is_starting(server, self._patience_s):
                    return True
        return False

    async def _try_client(self, run: DaemonRun, daemon: Daemon) -> str:
        try:
            result = await self._host.try_client()
            failure = str(result) if result.code else ""
        except HostError as error:
            failure = str(error)
        self._count(0, run.read_log(relay=False).server_error)  # these exits are our doing
        if not failure:
            return ""
        with suppress(ControlError):
            if (await daemon.read(run.record.spec)).clients:
                return ""  # we queued behind another user's client, which is being served
        return f"no MPS server can start: {failure}{self._quote()}; run `mpsd doctor`"

    def _count(self, failures: int, error: str) -> None:
        self.server_exits += failures
        self._failed_at.extend([anyio.current_time()] * min(failures, REPEATED_FAILURES))
        self._server_error = error or self._server_error

    def _quote(self) -> str:
        return f" ({self._server_error!r})" if self._server_error else ""

    def _outdated(self, run: DaemonRun, wanted: DaemonSpec) -> str:
        record, hardware = run.record, self._hardware
        have, reachable = set(record.spec.uuids), {gpu.uuid for gpu in hardware.reachable(wanted)}
        if hardware.node and record.driver_version not in ("", hardware.driver_version):
            return f"the driver is {hardware.driver_version}, and its was {record.driver_version}"
        if back := self._come_back(run, wanted):
            return f"GPU {back} has come back"
        if record.client_fault and reachable and have - reachable:
            return "no server can start with a GPU lost"
        return ""

    def _come_back(self, run: DaemonRun, wanted: DaemonSpec) -> str:
        if not (run.record.short_of_gpus and run.fits(wanted)):
            return ""
        reachable, have = self._hardware.reachable(wanted), run.record.spec.uuids
        return ", ".join(str(gpu.index) for gpu in reachable if gpu.uuid not in have)
