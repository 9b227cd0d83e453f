"""The parts of the kubelet's gRPC APIs that mpsd speaks, with the APIs' field numbers.

They are device plugins v1beta1 and PodResources v1. Fields that are not listed are skipped.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler
from grpclib.const import Status as Code
from grpclib.exceptions import GRPCError

from mpsd.errors import ConfigError, HostError, MpsdError

VERSION = "v1beta1"
KUBELET_SOCKET = "kubelet.sock"
MAX_MESSAGE_BYTES = 4 << 20  # the kubelet's limit on what it receives

Message = Any  # the classes are made at run time

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {str: _Field.TYPE_STRING, bool: _Field.TYPE_BOOL, int: _Field.TYPE_INT64}
_pool = descriptor_pool.DescriptorPool()

log = logging.getLogger(__name__)


def message(name: str, /, **fields: tuple[int, Any]) -> Message:
    """A message class. A field is its number and its type, which a list makes repeated."""
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    described = file.message_type.add(name=name)
    for field_name, (number, kind) in fields.items():
        repeated = isinstance(kind, list)
        item = kind[0] if repeated else kind
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        field = described.field.add(name=field_name, number=number, label=label)
        if item in _SCALARS:
            field.type = _SCALARS[item]
        else:
            field.type, field.type_name = _Field.TYPE_MESSAGE, f".{item.DESCRIPTOR.name}"
            if item.DESCRIPTOR.name not in file.dependency:
                file.dependency.append(item.DESCRIPTOR.name)
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


Empty = message("Empty")
Options = message("Options", pre_start_required=(1, bool), has_preferences=(2, bool))
RegisterRequest = message(
    "RegisterRequest", version=(1, str), endpoint=(2, str), resource=(3, str), options=(4, Options)
)
NumaNode = message("NumaNode", id=(1, int))
Topology = message("Topology", nodes=(1, [NumaNode]))
Device = message("Device", id=(1, str), health=(2, str), topology=(3, Topology))
DeviceList = message("DeviceList", devices=(1, [Device]))

# Several of the API's messages are just a list of IDs, or such a list for each container.
Ids = message("Ids", ids=(1, [str]))
IdsByContainer = message("IdsByContainer", containers=(1, [Ids]))
Choice = message("Choice", available=(1, [str]), required=(2, [str]), size=(3, int))
Choices = message("Choices", containers=(1, [Choice]))

Variable = message("Variable", name=(1, str), value=(2, str))  # on the wire, an entry of a map
Mount = message("Mount", container_path=(1, str), host_path=(2, str), read_only=(3, bool))
CdiDevice = message("CdiDevice", name=(1, str))
Grant = message("Grant", envs=(1, [Variable]), mounts=(2, [Mount]), cdi_devices=(5, [CdiDevice]))
Grants = message("Grants", containers=(1, [Grant]))

Units = message("Units", resource=(1, str), ids=(2, [str]))
ClaimName = message("ClaimName", name=(2, str), namespace=(3, str))
Container = message("Container", name=(1, str), units=(2, [Units]), claims=(5, [ClaimName]))
Pod = message("Pod", name=(1, str), namespace=(2, str), containers=(3, [Container]))
Pods = message("Pods", pods=(1, [Pod]))
Allocatable = message("Allocatable", units=(1, [Units]))


class Encoded(bytes):
    """A reply that is in its wire form already."""

    def SerializeToString(self) -> bytes:
        return self


def unary(answer: Callable[[Any], Awaitable[Any]], request: Message, reply: Message) -> Handler:
    """One of the methods that the kubelet calls."""

    async def handle(stream: Any) -> None:
        try:
            await stream.send_message(await answer(await stream.recv_message()))
        except MpsdError as error:  # the kubelet shows this text in the pod's events
            log.warning("refused a container: %s", error)
            code = Code.INVALID_ARGUMENT if isinstance(error, ConfigError) else Code.UNAVAILABLE
            raise GRPCError(code, str(error)) from None

    return Handler(handle, Cardinality.UNARY_UNARY, request, reply)


class Method(NamedTuple):
    """One of the kubelet's own."""

    path: str
    request: Message
    reply: Message

    async def call(self, socket: Path, timeout_s: float, **fields: object) -> Message:
        """On a connection of its own, so that no kubelet restart leaves one stale."""
        channel = Channel(path=str(socket))
        try:
            with anyio.fail_after(timeout_s):
                method: Any = UnaryUnaryMethod(channel, self.path, self.request, self.reply)
                return await method(self.request(**fields))
        except TimeoutError:
            cause = f"no answer in {timeout_s:g} s"
        except GRPCError as error:
            cause = error.message or error.status.name
        except OSError as error:
            cause = error.strerror or str(error)
        except Exception as error:  # grpclib has many for a peer that hangs up, AttributeError too
            cause = f"the connection broke ({error})"
        finally:
            channel.close()
        raise HostError(f"{self.path.rpartition('/')[2]} failed on {socket}: {cause}")


REGISTER = Method(f"/{VERSION}.Registration/Register", RegisterRequest, Empty)
LIST_PODS = Method("/v1.PodResourcesLister/List", Empty, Pods)
LIST_ALLOCATABLE = Method("/v1.PodResourcesLister/GetAllocatableResources", Empty, Allocatable)


def variables(env: Mapping[str, str]) -> list[Message]:
    return [Variable(name=name, value=value) for name, value in env.items()]
