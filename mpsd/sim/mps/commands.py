"""The daemon's replies to a front end. An error is a reply like any other."""

import os
from collections.abc import Callable

from mpsd.sim.mps.common import switched_on
from mpsd.sim.mps.limits import Limits, leading_integer
from mpsd.sim.mps.pool import Pool, Server

_ON_DEFAULTS: dict[str, Callable[..., str]] = {
    "get_default_active_thread_percentage": Limits.get_threads,
    "set_default_active_thread_percentage": Limits.set_threads,
    "get_default_device_pinned_mem_limit": Limits.get_memory,
    "set_default_device_pinned_mem_limit": Limits.set_memory,
}
_ON_SERVER_LIMITS = {name.replace("_default", ""): call for name, call in _ON_DEFAULTS.items()}
_ON_DEFAULTS |= {
    "get_default_client_priority": Limits.get_priority,
    "set_default_client_priority": Limits.set_priority,
}
_ON_SERVER = ("get_client_list", "get_server_status", "shutdown_server", "terminate_client")


def reply_to(name: str, arguments: list[str], uid: int, defaults: Limits, pool: Pool) -> str:
    if name.startswith("set_") and uid not in (0, os.getuid()):
        return (
            f"Insufficient privileges for UID {uid}. "
            "Control deamon settings can only be modified by its owner"
        )
    if name in _ON_DEFAULTS:
        return _ON_DEFAULTS[name](defaults, *arguments)
    if name == "get_server_status" and switched_on("no-status"):
        return f'Unknown command "{name}"'
    if name in _ON_SERVER or name in _ON_SERVER_LIMITS:
        return _ask_server(pool.server, name, *arguments)
    if name == "get_server_list":
        return str(pool.server.pid) if pool.server else ""
    if name == "start_server":
        pool.start_server(leading_integer(arguments[-1]) if arguments else uid)
        return ""
    if name == "get_device_client_list":
        contexts = [f"{client.pid}.1" for client in pool.server.clients] if pool.server else []
        return "\n".join(["[0] 00:00.0, Simulated GPU", *contexts] if contexts else [])
    if name == "ps":
        return _ps(pool.server) if pool.server and pool.server.ready else "Server not found"
    return f'Unknown command "{name}"'


def _ask_server(server: Server | None, name: str, pid_text: str = "", *arguments: str) -> str:
    pid = leading_integer(pid_text)
    if server is None or server.pid != pid:
        missing = f"Server {pid} not found"
        return f"{missing}\n{missing}!\n1" if name == "terminate_client" else missing
    if name == "get_server_status":
        return server.status
    if name == "terminate_client":
        return server.terminate_client(*arguments)
    if name == "shutdown_server":
        server.leave()
        if "-f" in arguments:
            server.process.kill()
        return ""
    if name == "get_client_list":
        return "\n".join(str(client.pid) for client in server.clients)
    return _ON_SERVER_LIMITS[name](server.limits, *arguments) if server.ready else ""


def _ps(server: Server) -> str:
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "GPU-0").split(",")[0][:22]
    namespace = os.stat("/proc/self/ns/pid").st_ino
    rows = (f"{client.pid} 0 {server.pid} {device} {namespace} client" for client in server.clients)
    return "\n".join(["PID ID SERVER DEVICE NAMESPACE COMMAND", *rows])
