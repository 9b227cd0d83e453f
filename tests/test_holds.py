"""Holds that cannot be read. A link to itself stands for a failing disk."""

from unittest.mock import Mock

import pytest

from mpsd.dra.prepared import PreparedClaims
from mpsd.errors import HostError
from mpsd.root.holds import DEVICE_PLUGIN, DRA, Hold, holds_dir, read_holds, remove_hold, write_hold
from mpsd.root.layout import Layout
from mpsd.root.served import taken_by_others
from mpsd.spec import OfferKind, Share

BROKEN, ENDED = (Hold("nvidia.com/gpu", id_, OfferKind.WHOLE, Share(0, "GPU-0")) for id_ in "ab")


@pytest.fixture
def layout(tmp_path):
    write_hold(layout := Layout(tmp_path), BROKEN)
    (path,) = holds_dir(layout).iterdir()
    path.unlink()
    path.symlink_to(path)
    return layout


def test_only_the_unreadable_hold_is_kept_from_the_last_look(layout):
    write_hold(layout, ENDED)
    assert (last := read_holds(layout, (BROKEN,))) == (BROKEN, ENDED)
    remove_hold(layout, ENDED)
    assert read_holds(layout, last) == (BROKEN,)


def test_a_server_minds_only_the_others_unreadable_hold(layout):
    assert taken_by_others(layout, DEVICE_PLUGIN) == {}
    with pytest.raises(HostError, match="cannot tell who has a share"):
        taken_by_others(layout, DRA)


def test_a_claim_is_released_whole_though_a_hold_is_unreadable(tmp_path):
    layout, other = Layout(tmp_path), ENDED._replace(owner=DRA, device_id="u2:0")
    write_hold(layout, ENDED._replace(owner=DRA, device_id="u1:0"))
    (path,) = holds_dir(layout).iterdir()
    path.unlink()
    path.symlink_to(path)
    write_hold(layout, other)
    PreparedClaims(Mock(layout=layout, cdi_dir=tmp_path)).release("u1")
    assert read_holds(layout) == (other,)
