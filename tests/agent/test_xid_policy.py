import pytest

from mpsd.agent.xid_policy import DISABLE_VARIABLE, ENABLE_VARIABLE, XidPolicy

CODES = (13, 31, 43, 45, 48, 68, 79, 109, 999)


@pytest.mark.parametrize(
    ("disable", "enable", "fatal"),
    [
        ("", "", [48, 79, 999]),
        (" 48, ,oops,-79", "", [79, 999]),
        ("ALL", "", []),
        ("0", "", []),
        ("48,xids", "79", [79]),
        ("48", "48,31", [31, 48, 79, 999]),
        ("all", "all", list(CODES)),
    ],
)
def test_the_stock_plugins_variables_say_which_xids_are_fatal(disable, enable, fatal, caplog):
    policy = XidPolicy({DISABLE_VARIABLE: disable, ENABLE_VARIABLE: enable})
    assert list(filter(policy.is_fatal, CODES)) == fatal
    assert ("'oops' is skipped" in caplog.text) == ("oops" in disable)
