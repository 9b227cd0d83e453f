import pytest

from mpsd.agent import services
from mpsd.agent.options import Options
from mpsd.root.layout import Layout


@pytest.mark.parametrize("flag", Options._fields)
def test_off_goes_without_an_event_loop_just_when_no_flag_asks_for_a_service(tmp_path, flag):
    value = "name" if flag in ("plugin_unit", "plugin_process") else tmp_path / "given"
    options, layout = Options(**{flag: value}), Layout(tmp_path)
    made = services.first(options, layout) | services.optional(options, layout, None, Driver())
    assert services.any_optional(options) == bool(made)
    assert made or not services.need_gpus(options)


class Driver:
    survey = None
