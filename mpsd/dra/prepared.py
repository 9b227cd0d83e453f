"""The prepared claims. They are on disk alone, since either of two drivers may get the next call.

A claim has a hold for each container that uses it, and a CDI file. The file is written last and
removed first, so a claim that has one is whole.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mpsd.cdi import spec
from mpsd.dra.options import DraOptions
from mpsd.dra.slices import DRIVER
from mpsd.errors import HostError
from mpsd.host import files
from mpsd.host.output import remove_output, write_output
from mpsd.kubelet import api
from mpsd.kubelet.grant import grant
from mpsd.root.holds import Claim, Hold, read_holds, remove_claim_holds, remove_hold, write_hold
from mpsd.root.served import alone
from mpsd.spec import Share

CDI_KIND = f"{DRIVER}/claim"

User = tuple[str | None, str | None]  # a pod, and its container if that is known


def check_cdi_dir(directory: Path) -> None:
    """Else the driver would draw pods to a node on which none can start."""
    try:
        files.make_dirs(directory)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise HostError(f"cannot write to {directory}: {error.strerror}; check --cdi-dir") from None


class PreparedClaims:
    def __init__(self, options: DraOptions) -> None:
        self._options, self._layout = options, options.layout

    def all(self) -> dict[Claim, list[Hold]]:
        found = defaultdict(list)
        for hold in read_holds(self._layout, last=()):
            if hold.claim:
                found[hold.claim].append(hold)
        return found

    def get(self, uid: str) -> Hold | None:
        """One of its holds, if it is whole."""
        return next(iter(self._holds(uid)), None) if self._file(uid).exists() else None

    def hold(self, uid: str, hold: Hold, users: Iterable[User]) -> None:
        with alone(self._layout):
            self._replace(uid, hold, users)

    def rename(self, uid: str, users: Iterable[User]) -> None:
        """Unless it has been released meanwhile."""
        with alone(self._layout):
            for hold in self._holds(uid)[:1]:
                self._replace(uid, hold, users)

    def _replace(self, uid: str, hold: Hold, users: Iterable[User]) -> None:
        old = {each.device_id: each for each in self._holds(uid)}
        for number, (pod, container) in enumerate(users):
            new = hold._replace(device_id=f"{uid}:{number}", pod=pod, container=container)
            if new != (last := old.pop(new.device_id, None)):
                write_hold(self._layout, new)
            if last and last.resource != new.resource:
                remove_hold(self._layout, last)
        for each in old.values():
            remove_hold(self._layout, each)

    def hand_over(self, uid: str, share: Share, driver_version: str) -> None:
        device: Any = spec.device(uid, share, self._layout, driver_version)
        edits, gpu = device["containerEdits"], self._gpu_alone(share)
        edits["env"] += [f"{each.name}={each.value}" for each in gpu.envs]
        edits["mounts"] += [
            {"hostPath": each.host_path, "containerPath": each.container_path, "options": ["bind"]}
            for each in gpu.mounts
        ]
        with alone(self._layout):
            if not self._holds(uid):
                raise HostError("it was released meanwhile; the kubelet will try again")
            write_output(self._file(uid), spec.document([device], CDI_KIND), flag="--cdi-dir")

    def cdi_ids(self, uid: str, share: Share) -> list[str]:
        """Ours comes last, so that its variables win."""
        return [*(each.name for each in self._gpu_alone(share).cdi_devices), f"{CDI_KIND}={uid}"]

    def release(self, uid: str) -> Sequence[Hold]:
        with alone(self._layout):
            remove_output(self._file(uid), flag="--cdi-dir")
            holds = self._holds(uid)
            remove_claim_holds(self._layout, uid)
        return holds

    def _gpu_alone(self, share: Share) -> api.Message:
        """What tells NVIDIA's runtime to inject the driver and the device."""
        return grant([share._replace(daemon=None)], self._options.injection, self._layout.root, "")

    def _holds(self, uid: str) -> tuple[Hold, ...]:
        """Those that can be read: no other may keep a pod from starting or ending."""
        return read_holds(self._layout, last=(), id_start=f"{uid}:")

    def _file(self, uid: str) -> Path:
        return self._options.cdi_dir / f"mpsd-claim-{uid}.json"
