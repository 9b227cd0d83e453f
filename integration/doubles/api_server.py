"""A stand-in for the little of the Kubernetes API that the DRA driver calls.

It validates nothing: integration/k8s/test_dra_api.py puts the real one behind the same driver.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

NODE = "gpu-17"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"


class ApiServer:
    """A context manager."""

    def __init__(self):
        self.objects = {f"/api/v1/nodes/{NODE}": {"metadata": {"name": NODE, "uid": "node-uid"}}}
        self.requests = []  # each a method and a path
        self.refusals = []  # codes for the next requests but watches; 0 hangs up
        self.token = "first"
        self.version = 1
        self.changed = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store("", None)  # ends the watches
        self._server.shutdown()
        self._server.server_close()

    def kubeconfig(self, directory):
        (directory / "token").write_text(self.token)
        user = {"tokenFile": str(directory / "token")}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "users": [{"name": "test", "user": user}],
        }
        (directory / "kubeconfig").write_text(json.dumps(config))
        return directory / "kubeconfig"

    def store(self, path, value):
        with self.changed:
            self.version += 1
            self.objects.pop(path, None)
            if value:
                value["metadata"]["resourceVersion"] = str(self.version)
                self.objects[path] = value
            self.changed.notify_all()

    def slices(self):
        return [each for path, each in list(self.objects.items()) if path.startswith(SLICES)]

    def allocate(self, name, *devices, config=(), pods=None, **consumed):
        """A claim, as the scheduler leaves it."""
        result = {"request": "gpu", "driver": "mpsd.local", "pool": NODE, "shareID": f"s-{name}"}
        result["consumedCapacity"] = {"clients": "1", "memory": "1Gi", "threads": "10"} | consumed
        results = [result | {"device": device} for device in devices]
        claim = {
            "metadata": {"namespace": "default", "name": name, "uid": f"uid-{name}"},
            "status": {
                "allocation": {"devices": {"results": results, "config": list(config)}},
                "reservedFor": [{"resource": "pods", "name": pod} for pod in pods or [name]],
            },
        }
        self.objects[claim_path(name)] = claim
        return claim


def claim_path(name):
    return f"/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/{name}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def answer(self):
        api, url = self.server.api, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        api.requests.append(("WATCH" if "watch" in query else self.command, url.path))
        if self.headers["Authorization"] != f"Bearer {api.token}":
            self._refuse(401)
        elif "watch" in query:
            with api.changed:
                api.changed.wait_for(lambda: api.version > int(query["resourceVersion"]))
            self._send(200, {"type": "MODIFIED", "object": {"metadata": {"resourceVersion": "0"}}})
        elif api.refusals:
            self._refuse(api.refusals.pop(0))
        elif self.command != "GET":
            path = url.path + (f"/{body['metadata']['name']}" if self.command == "POST" else "")
            if "dryRun" not in query:
                api.store(path, body)
            self._send(200, body)
        elif url.path == SLICES:
            listing = {"metadata": {"resourceVersion": str(api.version)}, "items": api.slices()}
            self._send(200, listing)
        elif url.path in api.objects:
            self._send(200, api.objects[url.path])
        else:
            self._refuse(404)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def _refuse(self, code):
        self.close_connection = not code
        if code:
            self._send(code, {"kind": "Status", "code": code, "message": self.responses[code][0]})

    def _send(self, code, value):
        data = json.dumps(value).encode() + b"\n"
        self.send_response(code)
        self.send_header("Content-Length", str(len(data)))
        if code == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(data)
