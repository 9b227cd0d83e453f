"""Configs for --standalone with several daemons or sizes of share, and a node that runs them."""

from mpsd.root.holds import Hold, write_hold
from mpsd.status import State

LARGE = "{rename: large, replicas: 1, activeThreadPercentage: 60, pinnedDeviceMemoryLimit: 8Gi}"
SMALL = (
    "{rename: small, replicas: 4, activeThreadPercentage: 10, pinnedDeviceMemoryLimit: 2Gi, "
    "priority: low}"
)


def entries(*texts, per_gpu=False):
    keys = f"daemonPerGpu: {str(per_gpu).lower()}, resources: [{', '.join(texts)}]"
    return f"version: v1\nsharing: {{mps: {{{keys}}}}}\n"


def tiers(devices="all", small=SMALL):
    return entries(f"{{name: gpu, devices: {devices}, tiers: [{LARGE}, {small}]}}")


def per_gpu(entry="name: gpu, replicas: 4"):
    return entries(f"{{{entry}}}", per_gpu=True)


def start(node, config, *flags):
    node.configure(config)
    supervisor = node.start("--standalone", *flags)
    node.wait_ready()
    return supervisor


def daemon_on(node, gpu):
    """The name of the daemon that has this GPU."""
    return next(d.key for d in node.status().daemons if node.nvml.uuids[gpu] in d.limits.uuids)


def serving(node, count, apart_from=()):
    """The daemons in the order of their GPUs, once there are so many and all are ready."""

    def settled(status):
        pids = {daemon.pid for daemon in status.daemons if daemon.state is State.READY}
        whole = len(pids) == len(status.daemons) == count and pids.isdisjoint(apart_from)
        return status.ready and whole and status.config_digest

    daemons = node.wait_status(settled, f"{count} daemons").daemons
    return sorted(daemons, key=lambda daemon: daemon.limits.gpus)


def health(node):
    return {
        (offer.resource.partition("/")[2], share.index): share.healthy
        for offer in node.status().offers
        for share in offer.devices
    }


def hold(node, resource):
    (offer,) = (each for each in node.status().offers if each.resource == f"nvidia.com/{resource}")
    held = Hold(offer.resource, "0", offer.kind, offer.devices[0], namespace="team", pod="job")
    write_hold(node.layout, held)
    return held
