"""A control plane with no node, outside the guest."""

import socket

from integration.k8s.cluster import NODE, make_certificate
from integration.manifests import tool

_STORE, _PEERS = "unix://etcd:1", "unix://etcd:2"  # files in its working directory


class Loopback:
    """Its programs end with the rig's node, in whose directory the kubeconfig is."""

    def __init__(self, node):
        self._node = node
        make_certificate(node.base, "127.0.0.1")
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._port = spare.getsockname()[1]
        urls = [f"--{kind}-client-urls={_STORE}" for kind in ("listen", "advertise")]
        node.spawn(tool("etcd"), *urls, f"--listen-peer-urls={_PEERS}", name="etcd")
        self.kubeconfig = node.base / "kubeconfig"
        text = (NODE / "kubeconfig").read_text()
        self.kubeconfig.write_text(text.replace("10.96.0.1", f"127.0.0.1:{self._port}"))

    def start_api_server(self, *flags):
        return self._node.spawn(
            tool("kube-apiserver"),
            *f"""--etcd-servers={_STORE} --bind-address=127.0.0.1 --secure-port={self._port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --allow-privileged
            --tls-cert-file=cert.pem --tls-private-key-file=key.pem
            --token-auth-file={NODE}/tokens.csv --service-account-issuer=test
            --service-account-key-file=cert.pem
            --service-account-signing-key-file=key.pem""".split(),
            *flags,
            name="api",
        )
