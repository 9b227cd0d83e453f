"""The checkout's `exec` and `plan --live`, between an upgrade and the supervisor's restart."""

import json

from integration.doubles.control import on
from integration.rig import sharing


@on("550")
def test_they_work_under_the_releases_supervisor(node, release):
    node.start(env={"PYTHONPATH": str(release)})
    assert not node.wait_ready().offers
    show = ("printenv", "CUDA_MPS_PIPE_DIRECTORY", "CUDA_VISIBLE_DEVICES")
    found = node.mpsd("exec", *show).stdout.split()
    assert found == [str(node.pipe_dir()), ",".join(node.nvml.uuids)]
    less = node.mpsd("exec", "--memory=1Gi", "printenv", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
    assert less.stdout == f"{node.nvml.uuids[0]}=1024M\n"
    assert node.mpsd("exec", "--threads=26", "true").returncode == 2
    preview = node.mpsd("plan", "--live", "--json", "--config-file=-", input=sharing(8))
    assert [change["action"] for change in json.loads(preview.stdout)["changes"]] == ["change"]
