"""Configs with more than one size of share, for --standalone."""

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


def per_gpu(replicas=4):
    return entries(f"{{name: gpu, replicas: {replicas}}}", per_gpu=True)


def start(node, config, *flags):
    node.configure(config)
    supervisor = node.start("--standalone", *flags)
    node.wait_ready()
    return supervisor


def daemon_on(node, gpu):
    """The name of the daemon that has this GPU."""
    return next(d.key for d in node.status().daemons if node.nvml.uuids[gpu] in d.limits.uuids)
