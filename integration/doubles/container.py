"""Run a program that wants fixed paths, such as /mps, without creating them on this machine.

The program gets a private mount namespace whose root is a tmpfs. Everything at the top of the
real root is bound into it, beside the extra mounts. Without root it gets a user namespace too.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE, MS_UNBINDABLE = 0x1000, 0x4000, 0x40000, 0x20000
PR_SET_PDEATHSIG = 1


def start(argv, mounts, scratch, *, executable=None, **options) -> subprocess.Popen:
    """Like Popen; `mounts` maps paths inside to directories outside. Returns at the exec.

    `scratch` is a directory of the caller's, which gains an empty one to mount the new root on.
    """
    new_root = Path(scratch, "container-root")
    new_root.mkdir(exist_ok=True)
    started, starting = os.pipe()
    order = [starting, new_root, mounts, executable or argv[0], argv]
    with open(started, "rb") as pipe:
        with open(starting, "wb"):
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, json.dumps(order, default=str)],
                pass_fds=[starting],
                **options,
            )
        if error := pipe.read():
            process.wait()
            raise OSError(f"cannot start {argv[0]} in a mount namespace: {error.decode()}")
    return process


def _enter(new_root, mounts):
    uid, gid, cwd = os.getuid(), os.getgid(), os.getcwd()
    _libc("unshare", CLONE_NEWNS | (CLONE_NEWUSER if uid else 0))
    if uid:
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    _mount("none", "/", None, MS_REC | MS_PRIVATE)
    _mount("tmpfs", new_root, b"tmpfs", 0)
    _mount("none", new_root, None, MS_UNBINDABLE)  # or it would be bound into itself
    missing = [Path(inside) for inside in mounts if not os.path.isdir(inside)]
    _mirror(Path("/"), new_root, {path for inside in missing for path in (inside, *inside.parents)})
    for inside, outside in mounts.items():
        _mount(outside, f"{new_root}{inside}", None, MS_BIND | MS_REC)
    os.chroot(new_root)
    os.chdir(cwd)


def _mirror(directory, new_root, to_create):
    children = {path for path in to_create if directory in path.parents[:1]}
    for entry in children.union(directory.glob("*")):
        copy = new_root / entry.relative_to("/")
        if entry in to_create:
            copy.mkdir()
            _mirror(entry, new_root, to_create)
        elif entry.is_symlink():
            copy.symlink_to(entry.readlink())
        elif entry.is_dir():
            copy.mkdir()
            _mount(entry, copy, None, MS_BIND | MS_REC)


def _mount(source, target, kind, flags):
    _libc("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)


def _libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) == -1:
        raise OSError(f"{function}{arguments}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    report, root, extra_mounts, program, arguments = json.loads(sys.argv[1])
    os.set_inheritable(report, False)
    try:
        _enter(Path(root), extra_mounts)
        _libc("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
        os.execvp(program, arguments)
    except OSError as failure:
        os.write(report, str(failure).encode())
        sys.exit(1)
