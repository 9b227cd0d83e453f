"""A program written for the release: caller.py DIRECTORY. Its imports must never be updated."""

import sys
from pathlib import Path

import mpsd.announce.metrics
import mpsd.control.layout
from mpsd.announce import status_file
from mpsd.announce.markers import Markers
from mpsd.cli.source import FileSource
from mpsd.cli.waiting import await_status
from mpsd.control.instance import AlreadyRunningError, InstanceLock, has_leftovers

from mpsd.cli import announcers, last_word, offline, options
from mpsd.cli.main import command_parser, main
from mpsd.cli.parser import duration
from mpsd.config.decoding import decode
from mpsd.errors import ConfigError, MpsdError
from mpsd.sim.gpus import parse_node
from mpsd.status import Phase, Reload, ReloadResult, Status

directory = Path(sys.argv[1])
directory.mkdir()
file = directory / "config.yaml"
file.write_text("version: v1\nsharing: {mps: {resources: [{name: gpu, replicas: 4}]}}\n")
flags = [f"--config-file={file}", "--root=/mps"]
args = command_parser("run").parse_args(flags)
node = parse_node("2xv100.16gb")

config = options.load_config(args)
assert FileSource(args).read().parse() == config
(daemon,) = offline.plan_on(node, args, config).daemons
assert [gpu.memory_limit_mib for gpu in daemon.gpus] == [4096, 4096]
assert options.layout_for(args, config) == mpsd.control.layout.Layout(Path("/mps"))
assert options.plugin_for(args) is None
assert not announcers.any_optional(args)
assert main(["plan", *flags, "--simulate=t4"]) == 0
assert duration("2m") == 120
assert decode(b"text", "a file") == "text"
assert issubclass(ConfigError, MpsdError) and issubclass(AlreadyRunningError, MpsdError)

file.write_text("version: v1\n")  # MPS is off
layout = mpsd.control.layout.Layout(directory / "root")
with InstanceLock(layout):
    last_word.announce_off(layout, str(file), Reload(ReloadResult.APPLIED, "", 0.0, ""), ())
status = await_status(layout, lambda now: now.ready, 0)
assert isinstance(status, Status) and status.phase is Phase.IDLE
assert status == status_file.read_status(layout)
assert not has_leftovers(layout)
assert b"\nmpsd_ready 1" in mpsd.announce.metrics.render(status, node, 0.0)
Markers(layout).announce(Status(ready=False))
assert not layout.ready.exists()
print("done")
