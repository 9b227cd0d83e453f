"""One pass of the stand-in device plugin: read the config, list the GPUs, ask MPS, register."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import pynvml
import yaml

from integration.doubles import plugin_api as api

KUBELET = f"{api.DIRECTORY}/{api.KUBELET_SOCKET}"


class Settings(NamedTuple):
    mig_strategy: str
    mps_root: str | None  # None when MPS is off
    replicas: dict[str, int]
    rename: bool


@contextmanager
def offering(args):
    """Offer every resource while the block runs. Yields False if one could not be offered."""
    try:
        settings = read_settings(args)
        resources = list_resources(settings)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError) as error:
        sys.exit(f"error starting plugins: {error!r}")
    with ExitStack() as servers:
        yield all(
            (settings.mps_root is None or daemon_answers(resource))
            and offer(resource, devices, settings.mps_root, servers)
            for resource, devices in resources.items()
        )


def kubelet_identity():
    with suppress(FileNotFoundError):
        found = os.stat(KUBELET)
        return found.st_ino, found.st_mtime_ns
    return None


def read_settings(args):
    config = {}
    if args.config_file:
        with open(args.config_file, "rb") as file:
            config = yaml.safe_load(file) or {}
    if config.get("version", "v1") != "v1":
        raise ValueError("unknown version")
    flags, sharing = config.get("flags") or {}, config.get("sharing") or {}
    strategy = args.mig_strategy or flags.get("migStrategy") or "none"
    mps = sharing.get("mps")
    section = mps or sharing.get("timeSlicing") or {"resources": []}
    replicas = {}
    for entry in section["resources"]:
        if type(entry["replicas"]) is not int or entry["replicas"] < 2:
            raise ValueError("number of replicas must be a number >= 2")
        replicas["nvidia.com/" + entry["name"].removeprefix("nvidia.com/")] = entry["replicas"]
    root = flags.get("mpsRoot") if args.mps_root is None else args.mps_root
    if mps and strategy == "mixed":
        raise ValueError("using --mig-strategy=mixed is not supported with MPS")
    if mps and not root:
        raise ValueError("using MPS requires --mps-root to be specified")
    return Settings(strategy, root if mps else None, replicas, bool(section.get("renameByDefault")))


def list_resources(settings):
    resources = {}
    pynvml.nvmlInit()
    for index in range(pynvml.nvmlDeviceGetCount()):
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        slices = None if settings.mig_strategy == "none" else mig_devices(gpu)
        if slices and settings.mps_root:
            raise ValueError("sharing using MPS is not supported for MIG devices")
        for device in [gpu] if slices is None else slices:
            name, ids = "nvidia.com/gpu", [pynvml.nvmlDeviceGetUUID(device)]
            if slices and settings.mig_strategy == "mixed":
                name = f"nvidia.com/mig-{pynvml.nvmlDeviceGetName(device).split()[-1]}"
            if name in settings.replicas:
                ids = [f"{ids[0]}::{replica}" for replica in range(settings.replicas[name])]
                name += ".shared" * settings.rename
            resources.setdefault(name, []).extend(ids)
    pynvml.nvmlShutdown()
    return resources


def mig_devices(gpu):
    """None unless the GPU is in MIG mode."""
    try:
        if not pynvml.nvmlDeviceGetMigMode(gpu)[0]:
            return None
    except pynvml.NVMLError_NotSupported:
        return None
    devices = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with suppress(pynvml.NVMLError_NotFound):
            devices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index))
    return devices


def daemon_answers(resource):
    binary = shutil.which("nvidia-cuda-mps-control")
    if binary is None:
        return False
    front_end = subprocess.run(
        [binary],
        input=b"get_default_active_thread_percentage",
        env={"CUDA_MPS_PIPE_DIRECTORY": f"/mps/{resource}/pipe"},
        capture_output=True,
        check=False,
    )
    return front_end.returncode == 0


def offer(resource, devices, mps_root, servers):
    def list_and_watch(_request, context):
        ended = threading.Event()
        if context.add_callback(ended.set):
            yield api.DeviceList(tuple(api.Device(device, "Healthy") for device in devices))
            ended.wait()

    def allocate(request, _context):
        given = (response(resource, asked.device_ids, mps_root) for asked in request.containers)
        return api.AllocateResponse(tuple(given))

    handlers = [
        api.GET_OPTIONS.served_by(lambda *_: api.Empty()),
        api.LIST_AND_WATCH.served_by(list_and_watch),
        api.ALLOCATE.served_by(allocate),
    ]
    endpoint = f"nvidia-{resource.partition('/')[2]}.sock"
    server = api.grpc.server(servers.enter_context(ThreadPoolExecutor(4)), handlers)
    server.add_insecure_port(f"unix:{api.DIRECTORY}/{endpoint}")
    server.start()
    servers.callback(lambda: server.stop(None).wait())
    try:
        with api.connect(KUBELET) as kubelet:
            request = api.RegisterRequest(api.VERSION, endpoint, resource)
            api.REGISTER.on(kubelet)(request, timeout=20, wait_for_ready=True)
    except api.grpc.RpcError as error:
        print(f"Could not register device plugin: {error}", flush=True)
        return False
    print(f"Registered device plugin for '{resource}' with Kubelet", flush=True)
    return True


def response(resource, device_ids, mps_root):
    uuids = sorted({device.partition("::")[0] for device in device_ids})
    visible = api.Variable("NVIDIA_VISIBLE_DEVICES", ",".join(uuids))
    if mps_root is None:
        return api.ContainerResponse((visible,))
    pipe_dir = f"/mps/{resource}/pipe"
    return api.ContainerResponse(
        (visible, api.Variable("CUDA_MPS_PIPE_DIRECTORY", pipe_dir)),
        (
            api.Mount(pipe_dir, f"{mps_root}/{resource}/pipe"),
            api.Mount("/dev/shm", f"{mps_root}/shm"),
        ),
    )
