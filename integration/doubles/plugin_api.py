"""What the stand-ins speak of the kubelet's APIs: device plugins v1beta1 and PodResources v1.

The wire format takes a few lines, and shares no code with mpsd's. Other fields are skipped.
"""

import os
from functools import cache
from itertools import islice
from typing import Annotated, NamedTuple, get_args, get_origin

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # no child of ours uses gRPC
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

VERSION = "v1beta1"
DIRECTORY = "/var/lib/kubelet/device-plugins"
KUBELET_SOCKET = "kubelet.sock"


class Empty(NamedTuple):
    pass


class RegisterRequest(NamedTuple):
    version: Annotated[str, 1] = ""
    endpoint: Annotated[str, 2] = ""
    resource_name: Annotated[str, 3] = ""


class Options(NamedTuple):
    pre_start_required: Annotated[bool, 1] = False
    get_preferred_allocation_available: Annotated[bool, 2] = False


class NumaNode(NamedTuple):
    id: Annotated[int, 1] = 0


class Topology(NamedTuple):
    nodes: Annotated[tuple[NumaNode, ...], 1] = ()


class Device(NamedTuple):
    id: Annotated[str, 1] = ""
    health: Annotated[str, 2] = ""
    topology: Annotated[Topology, 3] = None


class DeviceList(NamedTuple):
    devices: Annotated[tuple[Device, ...], 1] = ()


class ContainerRequest(NamedTuple):
    device_ids: Annotated[tuple[str, ...], 1] = ()


class AllocateRequest(NamedTuple):
    containers: Annotated[tuple[ContainerRequest, ...], 1] = ()


class Variable(NamedTuple):
    name: Annotated[str, 1] = ""
    value: Annotated[str, 2] = ""


class Mount(NamedTuple):
    container_path: Annotated[str, 1] = ""
    host_path: Annotated[str, 2] = ""


class CdiDevice(NamedTuple):
    name: Annotated[str, 1] = ""


class ContainerResponse(NamedTuple):
    envs: Annotated[tuple[Variable, ...], 1] = ()
    mounts: Annotated[tuple[Mount, ...], 2] = ()
    cdi_devices: Annotated[tuple[CdiDevice, ...], 5] = ()


class AllocateResponse(NamedTuple):
    containers: Annotated[tuple[ContainerResponse, ...], 1] = ()


class ContainerPreference(NamedTuple):
    available: Annotated[tuple[str, ...], 1] = ()
    must_include: Annotated[tuple[str, ...], 2] = ()
    size: Annotated[int, 3] = 0


class PreferenceRequest(NamedTuple):
    containers: Annotated[tuple[ContainerPreference, ...], 1] = ()


class ContainerDevices(NamedTuple):
    resource_name: Annotated[str, 1] = ""
    device_ids: Annotated[tuple[str, ...], 2] = ()


class DynamicResource(NamedTuple):
    claim_name: Annotated[str, 2] = ""
    claim_namespace: Annotated[str, 3] = ""


class ContainerResources(NamedTuple):
    name: Annotated[str, 1] = ""
    devices: Annotated[tuple[ContainerDevices, ...], 2] = ()
    dynamic_resources: Annotated[tuple[DynamicResource, ...], 5] = ()


class PodResources(NamedTuple):
    name: Annotated[str, 1] = ""
    namespace: Annotated[str, 2] = ""
    containers: Annotated[tuple[ContainerResources, ...], 3] = ()


class PodList(NamedTuple):
    pods: Annotated[tuple[PodResources, ...], 1] = ()


class AllocatableResources(NamedTuple):
    devices: Annotated[tuple[ContainerDevices, ...], 1] = ()


class Method(NamedTuple):
    service: str
    name: str
    request: type
    response: type
    shape: str = "unary_unary"
    package: str = VERSION

    def on(self, channel):
        """The method as a callable, for a client."""
        return getattr(channel, self.shape)(
            f"/{self.package}.{self.service}/{self.name}",
            encode,
            lambda data: decode(self.response, data),
        )

    def served_by(self, function):
        """A handler for `grpc.server`."""
        handler = getattr(grpc, f"{self.shape}_rpc_method_handler")(
            function, lambda data: decode(self.request, data), encode
        )
        return grpc.method_handlers_generic_handler(
            f"{self.package}.{self.service}", {self.name: handler}
        )


REGISTER = Method("Registration", "Register", RegisterRequest, Empty)
GET_OPTIONS = Method("DevicePlugin", "GetDevicePluginOptions", Empty, Options)
LIST_AND_WATCH = Method("DevicePlugin", "ListAndWatch", Empty, DeviceList, "unary_stream")
ALLOCATE = Method("DevicePlugin", "Allocate", AllocateRequest, AllocateResponse)
PREFER = Method("DevicePlugin", "GetPreferredAllocation", PreferenceRequest, AllocateRequest)
PRE_START = Method("DevicePlugin", "PreStartContainer", ContainerRequest, Empty)
LIST_PODS = Method("PodResourcesLister", "List", Empty, PodList, package="v1")
LIST_ALLOCATABLE = Method(
    "PodResourcesLister", "GetAllocatableResources", Empty, AllocatableResources, package="v1"
)


def connect(socket):
    # A pool of its own: a shared one would remember that this socket failed, and back off.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
    return grpc.insecure_channel(f"unix:{socket}", options)


def encode(message):
    data = bytearray()
    for number, (name, _, repeated) in _fields(type(message)).items():
        value = getattr(message, name)
        for item in value if repeated else [value]:
            if isinstance(item, int):
                data += _varint(number << 3) + _varint(item)
            elif item is not None:
                body = item.encode() if isinstance(item, str) else encode(item)
                data += _varint(number << 3 | 2) + _varint(len(body)) + body
    return bytes(data)


def decode(kind, data):
    fields, values, stream = _fields(kind), {}, iter(data)
    while key := _read_varint(stream):
        size = _read_varint(stream)
        body = bytes(islice(stream, size)) if key & 7 else None  # or that was the value itself
        if key >> 3 in fields:
            name, item_kind, repeated = fields[key >> 3]
            if body is None:
                item = item_kind(size)
            else:
                item = body.decode() if item_kind is str else decode(item_kind, body)
            if repeated:
                values.setdefault(name, []).append(item)
            else:
                values[name] = item
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})


@cache
def _fields(kind):
    fields = {}
    for name, annotation in kind.__annotations__.items():
        inner, number = get_args(annotation)
        repeated = get_origin(inner) is tuple
        fields[number] = name, get_args(inner)[0] if repeated else inner, repeated
    return fields


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(stream):
    byte = next(stream, 0)
    return byte if byte < 128 else byte & 127 | _read_varint(stream) << 7
