"""What a container is given for its units: the devices, and for MPS the way to its daemon."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from mpsd.kubelet import api
from mpsd.nvidia import CONTAINER_ROOT, RUNTIME_DEVICE_MOUNTS, RUNTIME_DEVICES_VARIABLE
from mpsd.shares import client_setup
from mpsd.spec import Share


class Strategy(StrEnum):
    ENVVAR = "envvar"
    VOLUME_MOUNTS = "volume-mounts"
    CDI_CRI = "cdi-cri"


class Injection(NamedTuple):
    """How the driver and the devices get into a container."""

    strategy: Strategy = Strategy.ENVVAR
    cdi_kind: str = "nvidia.com/gpu"


def grant(shares: Sequence[Share], how: Injection, root: Path, driver_version: str) -> api.Message:
    """Of several shares, none is of MPS: a process reaches one daemon."""
    reply = api.Grant()
    uuids = list(dict.fromkeys(share.uuid for share in shares))
    setup = client_setup(
        shares[0], root=str(root), driver_version=driver_version, inside=CONTAINER_ROOT
    )
    env = dict(setup.env)
    for mount in setup.mounts:
        reply.mounts.add(container_path=mount.container, host_path=mount.host)
    if how.strategy is Strategy.ENVVAR:
        env[RUNTIME_DEVICES_VARIABLE] = ",".join(uuids)
    elif how.strategy is Strategy.VOLUME_MOUNTS:
        env[RUNTIME_DEVICES_VARIABLE] = RUNTIME_DEVICE_MOUNTS
        for uuid in uuids:
            reply.mounts.add(
                container_path=f"{RUNTIME_DEVICE_MOUNTS}/{uuid}", host_path="/dev/null"
            )
    else:
        for uuid in uuids:
            reply.cdi_devices.add(name=f"{how.cdi_kind}={uuid}")
    reply.envs.extend(api.variables(env))
    return reply
