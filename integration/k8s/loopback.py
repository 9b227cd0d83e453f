"""Kubernetes' control plane on this machine's loopback. It has no node until a kubelet joins."""

import json
import socket
import ssl
import subprocess
from http.client import HTTPSConnection
from pathlib import Path

from integration.manifests import tool
from integration.waiting import eventually

NODE = Path(__file__).with_name("node")
SERVICE = "10.96.0.1"  # where a pod looks for the API server
GATE = "--feature-gates=DRAConsumableCapacity=true"
_STORE, _PEERS = "unix://etcd:1", "unix://etcd:2"  # files in its working directory
_CONTROLLERS = (
    "daemonset,garbagecollector,nodelifecycle,resourceclaim-controller,"
    "root-ca-cert-publisher,serviceaccount"
)


class Loopback:
    """Its programs end with the rig's node, in whose directory the kubeconfig is."""

    def __init__(self, node):
        self._node = node
        self.certificate = node.base / "cert.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        request += (
            f" -addext subjectAltName=IP:127.0.0.1,IP:{SERVICE} -keyout key.pem -out cert.pem"
        )
        subprocess.run(["openssl", *request.split()], cwd=node.base, check=True)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        urls = [f"--{kind}-client-urls={_STORE}" for kind in ("listen", "advertise")]
        node.spawn(tool("etcd"), *urls, f"--listen-peer-urls={_PEERS}", name="etcd")
        self.kubeconfig = node.base / "kubeconfig"
        text = (NODE / "kubeconfig").read_text()
        self.kubeconfig.write_text(text.replace(SERVICE, f"127.0.0.1:{self.port}"))

    def start_api_server(self, *flags):
        """Returns it once it is ready."""
        server = self._node.spawn(
            tool("kube-apiserver"),
            *f"""--etcd-servers={_STORE} --bind-address=127.0.0.1 --secure-port={self.port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --allow-privileged
            --service-cluster-ip-range=10.96.0.0/24 --authorization-mode=RBAC
            --tls-cert-file=cert.pem --tls-private-key-file=key.pem
            --token-auth-file={NODE}/tokens.csv --service-account-issuer=test
            --service-account-key-file=cert.pem
            --service-account-signing-key-file=key.pem""".split(),
            *flags,
            name="api",
        )
        eventually(lambda: self.request("GET", "/readyz"), within_s=300)
        return server

    def start_scheduler(self, *flags):
        return self._start_client("kube-scheduler", *flags)

    def start_controllers(self, *flags):
        """Only those that DaemonSets and claims need."""
        own = (
            f"--controllers={_CONTROLLERS} --root-ca-file=cert.pem --node-monitor-grace-period=10m"
        )
        return self._start_client("kube-controller-manager", *own.split(), *flags)

    def request(self, method, path, body=None, content_type="application/json"):
        """The API server's answer to the administrator."""
        trust = ssl.create_default_context(cafile=self.certificate)
        connection = HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=60)
        headers = {"Authorization": "Bearer test", "Content-Type": content_type}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        except OSError as error:
            raise AssertionError(f"{method} {path}: {error}") from error
        finally:
            connection.close()
        assert reply.status < 300, text
        return text

    def _start_client(self, program, *flags):
        alone = f"--kubeconfig={self.kubeconfig} --leader-elect=false --secure-port=0"
        return self._node.spawn(tool(program), *alone.split(), *flags, name=program)
