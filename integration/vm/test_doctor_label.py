"""The doctor's label check under an enforcing SELinux policy."""

import json

import pytest

pytestmark = pytest.mark.vm

PIPE_DIR = "/mnt/nvidia.com/gpu/pipe"
CONFIG = "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}"


@pytest.fixture
def label_check(guest):
    def findings():
        report = guest.attempt("mpsd doctor --json --root /mnt --config-file /mnt/config.yaml")
        return [entry for entry in json.loads(report.output)["checks"] if entry["check"] == "label"]

    guest.run(f"mount -t tmpfs none /mnt; mkdir -p {PIPE_DIR}; echo '{CONFIG}' >/mnt/config.yaml")
    yield findings
    guest.run("busybox umount /mnt")


def test_a_wrong_label_is_found_and_its_fix_cures_it(guest, label_check):
    (finding,) = label_check()
    assert finding["verdict"] == "fail"
    assert finding["message"].startswith(f"{PIPE_DIR} is labelled ")
    guest.run(finding["fix"])
    assert [finding["verdict"] for finding in label_check()] == ["ok"]
