import time
from datetime import datetime

import pytest

from mpsd.agent import services
from mpsd.agent.options import Options
from mpsd.root.layout import Layout
from mpsd.service import Snapshot
from tests.statuses import status_with


@pytest.mark.parametrize("flag", Options._fields)
def test_off_goes_without_an_event_loop_just_when_no_flag_asks_for_a_service(tmp_path, flag):
    value = "name" if flag in ("plugin_unit", "plugin_process") else tmp_path / "given"
    options, layout = Options(**{flag: value}), Layout(tmp_path)
    made = services.first(options, layout) | services.optional(options, layout, None, Driver())
    assert services.any_optional(options) == bool(made)
    assert made or not services.need_gpus(options)


def test_a_long_probe_interval_does_not_keep_the_ready_label_of_a_dead_mpsd(tmp_path):
    options = Options(labels_file=tmp_path / "labels", probe_interval=600)
    service = services.optional(options, Layout(tmp_path), None, Driver())["labels file"]
    service.update(Snapshot(status_with()))
    expiry = datetime.fromisoformat(options.labels_file.read_text().split()[1].partition("=")[2])
    assert expiry.timestamp() <= time.time() + 60


class Driver:
    survey = None
