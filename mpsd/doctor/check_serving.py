"""Checks that clients are in fact served: by a supervisor, a daemon and a server."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mpsd.agent.options import other_flags_of
from mpsd.control import log
from mpsd.control.connect import try_connect
from mpsd.control.cuda import cuda_init, trial_uid
from mpsd.control.log import REPEATED_FAILURES
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Finding, Findings, fail, ok, shell, skip, warn
from mpsd.errors import HostError
from mpsd.host import linux, procfs, shm
from mpsd.host.child import ChildCall
from mpsd.spec import must_queue
from mpsd.status import Hazard, State
from mpsd.supervisor.roster import behind_another_user, queue_warning
from mpsd.text import count

_RECENT_LOSS_S = 3600.0
_SETTLED_S = 5.0  # a younger server may be the next to fail


def check_supervisor(facts: NodeFacts) -> Findings:
    status = facts.status
    if not facts.supervised:
        yield _unsupervised(facts)
        return
    look = facts.mpsd("status", "--watch")
    for daemon in status.daemons:
        if daemon.state is not State.READY:
            passing = daemon.state in (State.STARTING, State.DRAINING, State.STOPPED)
            yield (warn if passing or daemon.awaits_holds else fail)(daemon.condition, look)
        elif daemon.degraded:
            yield warn(f"{daemon.title} is degraded: {daemon.degraded_reason}", look)
        if daemon.last_loss and time.time() - daemon.last_loss.at < _RECENT_LOSS_S:
            yield warn(f"{daemon.title}: {daemon.last_loss}", look)
    if not status.ready and all(daemon.state is State.READY for daemon in status.daemons):
        yield fail(f"mpsd is not ready: {status.reason}", look)
    elif not status.daemons and facts.plan and facts.plan.daemons:
        yield fail("MPS is configured, but mpsd serves nothing", facts.mpsd("reload"))
    if status.ready:  # else the findings above have the cause
        told = (*status.notes.values(), *(daemon.degraded_reason for daemon in status.daemons))
        for reason in dict.fromkeys(share.reason for share in facts.shares if share.reason):
            if not any(reason in each for each in told):
                yield warn(f"a share is not on offer: {reason}", look)
    for topic, note in status.notes.items():
        yield warn(f"{topic}: {note}", look)


def _unsupervised(facts: NodeFacts) -> Finding:
    flags = (*facts.settings.plan_flags, *other_flags_of(facts.status))
    start = f"systemctl restart mpsd  # without systemd: {shell('mpsd', 'run', *flags)}"
    if running := facts.daemon_pids():
        return fail(f"the daemon of {', '.join(running)} runs, but mpsd does not watch it", start)
    if not facts.wants_mps:
        if facts.status.stays_for_offers:
            return fail(f"nobody serves the offers: {facts.status.reason}", start)
        return skip("MPS is off" if facts.config else "there is no usable config")
    lie = f", and {facts.layout.ready} is stale" if os.path.exists(facts.layout.ready) else ""
    return fail(f"MPS is configured, but nobody serves it{lie}", start)


def check_servers(facts: NodeFacts) -> Findings:
    if not (running := facts.daemon_pids()):
        yield skip("no control daemon to look at")
    for resource in running:
        news, published = _news(facts, resource), facts.published(resource)
        if news.server_failures < REPEATED_FAILURES or facts.server_uids(resource, _SETTLED_S):
            continue
        why = f": {news.server_error!r}" if news.server_error else ""
        message = f"the log of {resource} shows {count(news.server_failures, 'failed server')}{why}"
        if published and published.state is State.READY and not published.degraded:
            yield warn(f"{message}; none of late", facts.mpsd("doctor", "--client"))
        else:
            path = facts.layout.of(resource).control_log
            yield fail(message, f"grep -a Server {shell(path)} | tail -n 20 | cat -v")


def check_queue(facts: NodeFacts) -> Findings:
    if not (running := facts.daemon_pids()):
        yield skip("no control daemon to look at")
    for resource in running:
        for message in filter(None, _queue(facts, resource)):
            yield fail(message, facts.mpsd("status") + "  # lists the clients that it waits for")


def _queue(facts: NodeFacts, resource: str) -> Iterator[str]:
    """A supervisor knows who has been served already. The log alone does not."""
    if (published := facts.published(resource)) and published.name:  # 0.1.0 gives none
        yield published.hazards.get(Hazard.QUEUED_CLIENT, "")
    else:
        owners, arrivals = facts.server_uids(resource), sorted(_news(facts, resource).arrivals)
        multi_user = facts.is_multi_user(resource)
        queued = behind_another_user(arrivals, owners, procfs.living_uid, multi_user=multi_user)
        for pid, uid in queued.items():
            yield queue_warning(procfs.describe(pid), uid, min(owners), resource)


def check_client(facts: NodeFacts) -> Findings:
    if not facts.settings.client:
        yield skip("pass --client to try a real cuInit")
    elif not facts.resources:
        yield skip("no resource to be a client of")
    else:
        yield from (_try_client(facts, resource) for resource in facts.resources)


def _try_client(facts: NodeFacts, resource: str) -> Finding:
    paths, timeout_s = facts.layout.of(resource), facts.settings.timeout_s
    warm = facts.status.warm_server if facts.supervised else None
    uid = trial_uid(min(facts.server_uids(resource), default=None), warm)
    if (own := os.geteuid()) != 0:
        if must_queue(own, {uid}, multi_user=facts.is_multi_user(resource)):
            return skip(f"{resource} serves uid {uid} now, and only root can try as that user")
        uid = own
    who = f"a client of {resource} with uid {uid}"
    try:
        _share_shm(facts, resource)
        # Without this cuInit would pass, and prove nothing: it goes on without MPS.
        attempt = partial(_connect_as, uid, paths.control_socket)
        ChildCall(attempt, what="the daemon", timeout_s=timeout_s, fix="try again").result()
        result = cuda_init(paths.pipe_dir, timeout_s, uid=uid).result()
    except HostError as error:
        return fail(f"{who}: {error}", facts.mpsd("status"))
    if result.code is None:
        return fail(f"{result}; install the driver's CUDA library", "ldconfig -p | grep libcuda")
    if result.code:
        why = _news(facts, resource).server_error
        return fail(
            f"{who}: {result}" + (f"; the log says {why!r}" if why else ""),
            f"tail -n 40 {shell(paths.control_log)} | cat -v",
        )
    return ok(f"{who}: {result}")


def _share_shm(facts: NodeFacts, resource: str) -> None:
    """Under systemd or Kubernetes a daemon has the root's shm as /dev/shm, and so have its pods."""
    path, daemon = facts.layout.shm, facts.daemon_pids().get(resource)
    if shm.is_dev_shm(path, daemon) and not shm.is_dev_shm(path):
        with suppress(OSError):
            shm.use_privately(path)


def _connect_as(uid: int, socket: Path) -> None:
    linux.become_user(uid)
    try:
        try_connect(socket)
    except OSError as error:
        raise HostError(f"cannot connect to {socket}: {error.strerror}") from None


def _news(facts: NodeFacts, resource: str) -> log.LogNews:
    return log.whole_news(facts.layout.of(resource).control_log)
