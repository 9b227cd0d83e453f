"""A stand-in for the kubelet's plugin watcher and DRA manager, with the APIs' field numbers."""

from typing import Annotated, NamedTuple

from integration.doubles import plugin_api as api
from integration.waiting import DEADLINE_S, eventually


class PluginInfo(NamedTuple):
    type: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""
    endpoint: Annotated[str, 3] = ""
    supported_versions: Annotated[tuple[str, ...], 4] = ()


class RegistrationStatus(NamedTuple):
    plugin_registered: Annotated[bool, 1] = False
    error: Annotated[str, 2] = ""


class Claim(NamedTuple):
    namespace: Annotated[str, 1] = ""
    uid: Annotated[str, 2] = ""
    name: Annotated[str, 3] = ""


class Claims(NamedTuple):
    claims: Annotated[tuple[Claim, ...], 1] = ()


class Device(NamedTuple):
    request_names: Annotated[tuple[str, ...], 1] = ()
    pool_name: Annotated[str, 2] = ""
    device_name: Annotated[str, 3] = ""
    cdi_device_ids: Annotated[tuple[str, ...], 4] = ()
    share_id: Annotated[str, 5] = ""


class Prepared(NamedTuple):
    devices: Annotated[tuple[Device, ...], 1] = ()
    error: Annotated[str, 2] = ""


class Unprepared(NamedTuple):
    error: Annotated[str, 1] = ""


def _by_uid(outcome):
    class Entry(NamedTuple):
        key: Annotated[str, 1] = ""
        value: Annotated[outcome, 2] = outcome()

    class Response(NamedTuple):
        claims: Annotated[tuple[Entry, ...], 1] = ()

    return Response


_DRA, _WATCHER = {"package": "k8s.io.kubelet.pkg.apis.dra.v1"}, {"package": "pluginregistration"}
GET_INFO = api.Method("Registration", "GetInfo", api.Empty, PluginInfo, **_WATCHER)
NOTIFY = api.Method(
    "Registration", "NotifyRegistrationStatus", RegistrationStatus, api.Empty, **_WATCHER
)
PREPARE = api.Method("DRAPlugin", "NodePrepareResources", Claims, _by_uid(Prepared), **_DRA)
UNPREPARE = api.Method("DRAPlugin", "NodeUnprepareResources", Claims, _by_uid(Unprepared), **_DRA)


def call(method, socket, request):
    with api.connect(socket) as channel:
        return method.on(channel)(request, timeout=DEADLINE_S, wait_for_ready=True)


class Plugin:
    """One registered driver. Claims are the API's objects."""

    def __init__(self, registration, refusal=""):
        eventually(registration.is_socket, f"the socket {registration}")
        self.info = call(GET_INFO, registration, api.Empty())
        assert self.info.type == "DRAPlugin" and "v1.DRAPlugin" in self.info.supported_versions
        call(NOTIFY, registration, RegistrationStatus(not refusal, refusal))

    def prepare(self, *claims):
        return self._each(PREPARE, claims)

    def unprepare(self, *claims):
        return self._each(UNPREPARE, claims)

    def _each(self, method, claims):
        named = [Claim(*(each["metadata"][key] for key in Claim._fields)) for each in claims]
        by_uid = dict(call(method, self.info.endpoint, Claims(tuple(named))).claims)
        return [by_uid[claim.uid] for claim in named]
