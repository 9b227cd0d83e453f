"""The API server, as plain JSON. Every failure is a `ClusterError`."""

import logging
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx2
import lightkube
import msgspec
import yaml
from lightkube.generic_resource import create_global_resource, create_namespaced_resource

from mpsd.dra.slices import API_VERSION, DRIVER, NEEDS, Json
from mpsd.errors import ConfigError, HostError

_GROUP, _VERSION = API_VERSION.split("/")
_Slice: Any = create_global_resource(_GROUP, _VERSION, "ResourceSlice", "resourceslices")
_Claim: Any = create_namespaced_resource(_GROUP, _VERSION, "ResourceClaim", "resourceclaims")
_Node: Any = create_global_resource("", "v1", "Node", "nodes")

_LONGEST_RETRY_AFTER_S = 60
_FIXES: dict[int | None, str] = {
    None: "check that the API server runs, and that this node reaches it",
    HTTPStatus.UNAUTHORIZED: "check the token of the service account, or --kubeconfig",
    HTTPStatus.FORBIDDEN: "give the driver the ClusterRole of mpsd's chart",
    HTTPStatus.NOT_FOUND: f"{API_VERSION} needs {NEEDS}",
}


class ClusterError(HostError):
    def __init__(self, action: str, cause: str, code: int | None = None, wait_s: int = 0) -> None:
        super().__init__("; ".join(filter(None, (f"cannot {action}: {cause}", _FIXES.get(code)))))
        self.code, self.wait_s = code, min(wait_s, _LONGEST_RETRY_AFTER_S)

    @property
    def may_pass_soon(self) -> bool:
        return self.code in (None, HTTPStatus.TOO_MANY_REQUESTS) or (self.code or 0) >= 500


@contextmanager
def _calling(action: str) -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        code, after = error.response.status_code, error.response.headers.get("Retry-After", "")
        cause = str(error).strip().partition("\n")[0]
        raise ClusterError(action, cause, code, int(after) if after.isdecimal() else 0) from None
    except (httpx2.HTTPError, OSError, msgspec.DecodeError, lightkube.ConfigError) as error:
        raise ClusterError(action, str(error) or type(error).__name__) from None


class Cluster:
    def __init__(self, kubeconfig: Path | None, node_name: str) -> None:
        """A token in a file is read again when the API server refuses the old one."""
        logging.getLogger("httpx2").setLevel(logging.WARNING)
        self._node_name = node_name
        self._ours: Any = {"spec.driver": DRIVER, "spec.nodeName": node_name}
        configs = lightkube.KubeConfig
        try:
            config = configs.from_file(kubeconfig) if kubeconfig else configs.from_env()
            self._client = lightkube.AsyncClient(config, field_manager=DRIVER)
        except (lightkube.ConfigError, OSError, yaml.YAMLError) as error:
            raise _unusable(kubeconfig, " ".join(str(error).split())) from None
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            # lightkube does not check the file's shape.
            raise _unusable(kubeconfig, f"it is not a whole kubeconfig ({error!r})") from None

    async def claim(self, namespace: str, name: str, uid: str) -> Json | None:
        """None if it has been deleted, even if another has its name."""
        found = await self._get(_Claim, f"the claim {namespace}/{name}", name, namespace=namespace)
        return found if found and found["metadata"]["uid"] == uid else None

    async def node(self) -> Json | None:
        return await self._get(_Node, f"the node {self._node_name}", self._node_name)

    async def _get(self, kind: Any, title: str, name: str, **scope: Any) -> Json | None:
        try:
            with _calling(f"read {title}"):
                return dict(await self._client.get(kind, name, **scope))
        except ClusterError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
        return None

    async def slices(self) -> tuple[list[Json], str]:
        """This node's, and the version to watch them from."""
        with _calling("list ResourceSlices"):
            listing = self._client.list(_Slice, fields=self._ours)
            return [dict(each) async for each in listing], listing.resourceVersion

    async def slices_changed(self, since: str) -> None:
        with _calling("watch ResourceSlices"):
            events: Any = self._client.watch(_Slice, fields=self._ours, resource_version=since)
            try:
                async with aclosing(events):
                    await anext(events)
            except lightkube.ApiError as error:
                if error.response is not None:  # else it came in the stream: `since` has expired
                    raise

    async def put(self, wanted: Json, *, dry_run: bool = False) -> Json:
        """Create it, or replace the version that it names. What the API server has made of it."""
        write: Any = self._client.create
        if "resourceVersion" in wanted["metadata"]:
            write = self._client.replace
        with _calling(f"write the ResourceSlice {wanted['metadata']['name']}"):
            return dict(await write(_Slice(wanted), dry_run=dry_run))

    async def delete(self, name: str) -> None:
        with _calling(f"delete the ResourceSlice {name}"):
            await self._client.delete(_Slice, name)


def _unusable(kubeconfig: Path | None, cause: str) -> ConfigError:
    source = f"--kubeconfig {kubeconfig}" if kubeconfig else "a service account or a kubeconfig"
    return ConfigError(
        f"cannot reach the API server with {source}: {cause}; "
        "run in a pod that has a token, or pass a working --kubeconfig"
    )
