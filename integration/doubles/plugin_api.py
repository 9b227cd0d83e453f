"""The part of the kubelet's device plugin API (v1beta1) that the stand-ins speak.

Every field that they use is a string or a message, so the wire format takes a few lines and
needs no generated code. Other fields are skipped.
"""

import os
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


class Device(NamedTuple):
    id: Annotated[str, 1] = ""
    health: Annotated[str, 2] = ""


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


class ContainerResponse(NamedTuple):
    envs: Annotated[tuple[Variable, ...], 1] = ()
    mounts: Annotated[tuple[Mount, ...], 2] = ()


class AllocateResponse(NamedTuple):
    containers: Annotated[tuple[ContainerResponse, ...], 1] = ()


class Method(NamedTuple):
    service: str
    name: str
    request: type
    response: type
    shape: str = "unary_unary"

    def on(self, channel):
        """The method as a callable, for a client."""
        return getattr(channel, self.shape)(
            f"/{VERSION}.{self.service}/{self.name}",
            encode,
            lambda data: decode(self.response, data),
        )

    def served_by(self, function):
        """A handler for `grpc.server`."""
        handler = getattr(grpc, f"{self.shape}_rpc_method_handler")(
            function, lambda data: decode(self.request, data), encode
        )
        return grpc.method_handlers_generic_handler(
            f"{VERSION}.{self.service}", {self.name: handler}
        )


REGISTER = Method("Registration", "Register", RegisterRequest, Empty)
GET_OPTIONS = Method("DevicePlugin", "GetDevicePluginOptions", Empty, Empty)
LIST_AND_WATCH = Method("DevicePlugin", "ListAndWatch", Empty, DeviceList, "unary_stream")
ALLOCATE = Method("DevicePlugin", "Allocate", AllocateRequest, AllocateResponse)


def connect(socket):
    # A pool of its own: a shared one would remember that this socket failed, and back off.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
    return grpc.insecure_channel(f"unix:{socket}", options)


def encode(message):
    data = b""
    for number, (name, _, repeated) in _fields(type(message)).items():
        value = getattr(message, name)
        for item in value if repeated else [value]:
            body = item.encode() if isinstance(item, str) else encode(item)
            data += _varint(number << 3 | 2) + _varint(len(body)) + body
    return data


def decode(kind, data):
    fields, values, stream = _fields(kind), {}, iter(data)
    while key := _read_varint(stream):
        size = _read_varint(stream)
        if key & 7 == 0:  # that was the value itself: a number or a flag
            continue
        body = bytes(next(stream) for _ in range(size))
        if key >> 3 in fields:
            name, item_kind, repeated = fields[key >> 3]
            item = body.decode() if item_kind is str else decode(item_kind, body)
            values[name] = (*values.get(name, ()), item) if repeated else item
    return kind(**values)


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
