"""A throwaway Debian machine under QEMU: software emulation, no network, no write kept."""

import io
import itertools
import json
import shlex
import socket
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple, Self

from integration.vm.image import Files, Image, lay_out

# Emulation is ten times slower than the machine, and the machine may be busy.
BOOT_S, COMMAND_S = 900, 300

# norandmaps: QEMU reuses the code that it has translated only at the same address.
# tsc=reliable: on a busy machine the kernel would fall back to a clock that is slow to read.
_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw console=ttyS0 quiet "
    "norandmaps tsc=reliable mitigations=off init_on_alloc=0 cryptomgr.notests"
)
_SELINUX = {
    "enforcing": "security=selinux enforcing=1",
    "permissive": "security=selinux enforcing=0",
    "off": "lsm=yama",  # Debian's kernel ignores selinux=0
}


def _network(forward):
    if not forward:
        return "-nic", "none"
    inside, port = forward
    subnet = inside.rpartition(".")[0] + ".0/24"
    relay = f"guestfwd=tcp:{inside}-cmd:socat STDIO TCP:127.0.0.1:{port}"
    return "-nic", f"user,model=virtio-net-pci,restrict=on,ipv6=off,net={subnet},{relay}"


class GuestError(AssertionError):
    """A command failed or a wait ran out."""


class Result(NamedTuple):
    code: int  # 124 if it ran out of time
    output: str  # both streams, stripped


class Guest:
    """Boots on entering `with`, and is gone after it, or as soon as this process is."""

    def __init__(
        self,
        image: Image,
        *,
        selinux: str = "enforcing",
        memory_mib: int = 1024,
        cpus: int = 1,
        forward: tuple[str, int] | None = None,
    ) -> None:
        """`forward`: the one `address:port` that it can reach, and the loopback port behind it."""
        disk = str(image.disk).replace(",", ",,")
        self._command = [
            *("setpriv", "--pdeathsig=KILL", "qemu-system-x86_64"),
            *("-accel", "tcg", "-nodefaults", "-display", "none", *_network(forward)),
            *("-smp", str(cpus), "-m", str(memory_mib), "-serial", "stdio"),
            *("-kernel", str(image.kernel)),
            *("-append", f"{_KERNEL_OPTIONS} {_SELINUX[selinux]}"),
            *("-drive", f"id=disk,if=none,format=raw,snapshot=on,file={disk}"),
            *("-device", "nvme,drive=disk,serial=disk", "-device", "virtio-serial"),
            *("-device", "virtserialport,chardev=agent"),
        ]
        self._ids = itertools.count()

    def __enter__(self) -> Self:
        self._console = tempfile.TemporaryFile()
        self._socket, theirs = socket.socketpair()
        self._received = b""
        with theirs:
            self._qemu = subprocess.Popen(
                [*self._command, "-chardev", f"socket,id=agent,fd={theirs.fileno()}"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._console,
                stderr=self._console,
            )
        try:
            self.await_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._socket.close()
        self._console.close()

    def attempt(self, script: str, *, stdin: bytes = b"", timeout_s: int = COMMAND_S) -> Result:
        """Run a script as root under `bash -e -o pipefail`."""
        reply = self._receive("id", self._send(script, stdin, timeout_s), timeout_s + 60)
        return Result(reply["code"], reply["output"].strip())

    def run(self, script: str, *, stdin: bytes = b"", timeout_s: int = COMMAND_S) -> str:
        """The output of a script that has to succeed."""
        code, output = self.attempt(script, stdin=stdin, timeout_s=timeout_s)
        if code != 0:
            raise GuestError(f"exit status {code} from `{script}`:\n{output}")
        return output

    def wait_until(self, script: str, *, timeout_s: int = COMMAND_S) -> str:
        """Repeat a script until it succeeds, and return that run's output."""
        deadline = time.monotonic() + timeout_s
        while True:
            began = time.monotonic()
            code, output = self.attempt(script, timeout_s=timeout_s)
            if code == 0:
                return output
            if began > deadline:
                raise GuestError(f"`{script}` still fails after {timeout_s} s:\n{output}")
            # Leave most of the guest's processor to the work that is awaited.
            time.sleep(min(0.2 + 4 * (time.monotonic() - began), 4))

    def put(self, files: Files) -> None:
        """Copy files in. Each gets the SELinux type of the directory that it lands in."""
        archive = io.BytesIO()
        with tempfile.TemporaryDirectory() as tree:
            lay_out(files, Path(tree))
            with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                for name in files:
                    tar.add(Path(tree, name.lstrip("/")), name.lstrip("/"))
        self.run(
            "tar -x -C / --no-same-owner --no-overwrite-dir --keep-directory-symlink"
            " --warning=no-timestamp",
            stdin=archive.getvalue(),
        )

    def read(self, path: str) -> str:
        return self.run(f"cat {shlex.quote(path)}")

    def reboot(self) -> None:
        """The disk keeps what was written."""
        self._send("systemctl reboot", b"", COMMAND_S)
        self.await_boot()

    def await_boot(self) -> None:
        """Wait until the guest has next booted and systemd has no job left."""
        self._receive("booted", True, BOOT_S)
        state = self.attempt("systemctl is-system-running --wait", timeout_s=BOOT_S)
        if state.code == 124:
            raise GuestError(f"the boot hangs:\n{self.run('systemctl list-jobs')}")

    def _send(self, script: str, stdin: bytes, timeout_s: int) -> int:
        number = next(self._ids)
        request = {"id": number, "script": script, "timeout_s": timeout_s, "input": len(stdin)}
        self._socket.settimeout(timeout_s)
        self._socket.sendall(json.dumps(request).encode() + b"\n" + stdin)
        return number

    def _receive(self, key: str, value: object, timeout_s: int) -> dict:
        """The next message with this key and value. Those before it are late replies."""
        self._socket.settimeout(timeout_s)
        while True:
            *lines, self._received = self._received.split(b"\n")
            for message in map(json.loads, lines):
                if message.get(key) == value:
                    return message
            try:
                chunk = self._socket.recv(1 << 20)
            except (TimeoutError, ConnectionError):
                chunk = b""
            if not chunk:
                self._console.seek(0)
                console = self._console.read().decode(errors="replace")[-4000:]
                raise GuestError(f"the guest does not answer. Its console:\n{console}")
            self._received += chunk
