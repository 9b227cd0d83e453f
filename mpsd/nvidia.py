"""The names that NVIDIA's programs go by, and that mpsd has to spell as they do."""

CONTROL_BINARY = "nvidia-cuda-mps-control"
SERVER_BINARY = "nvidia-cuda-mps-server"

# Patterns. The dashes may be left out, and a Jetson leaves out the GPU- too.
BARE_UUID = "[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
UUID = f"(GPU-|MIG-)?{BARE_UUID}|MIG-GPU-{BARE_UUID}/[0-9]+/[0-9]+"

# CUDA's variables.
VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
MPS_PREFIX = "CUDA_MPS_"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
LOG_VARIABLE = "CUDA_MPS_LOG_DIRECTORY"
THREADS_VARIABLE = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
MEMORY_VARIABLE = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
PRIORITY_VARIABLE = "CUDA_MPS_CLIENT_PRIORITY"
CUDA_DEFAULT_PIPE_DIR = "/tmp/nvidia-mps"  # where CUDA looks without CUDA_MPS_PIPE_DIRECTORY
DEV_SHM = "/dev/shm"  # where a server and its clients meet

# The control daemon's files, in its pipe directory.
CONTROL_SOCKET = "control"
SOCKETS = (CONTROL_SOCKET, "control_privileged")
CONTROL_LOCK = "control_lock"

# The device plugin's.
HOST_ROOT, CONTAINER_ROOT = "/run/nvidia/mps", "/mps"
PIPE_DIRECTORY, SHM_DIRECTORY = "pipe", "shm"  # under a resource's directory; under the root
RESOURCE_DOMAIN = "nvidia.com"
MIG_STRATEGIES = ("none", "single", "mixed")
SELINUX_LABEL = "system_u:object_r:container_file_t:s0"

# What the container runtime looks for.
RUNTIME_DEVICES_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
RUNTIME_DEVICE_MOUNTS = "/var/run/nvidia-container-devices"

PCI_VENDOR = 0x10DE


def plugin_socket(short_name: str) -> str:
    return f"nvidia-{short_name}.sock"


def default_mode_command(uuid: str) -> str:
    """By UUID, as whoever reads it may number the GPUs otherwise."""
    return f"nvidia-smi -i {uuid} -c DEFAULT"


def mig_off_command(uuid: str) -> str:
    """It destroys the slices."""
    return f"nvidia-smi -i {uuid} -mig 0"
