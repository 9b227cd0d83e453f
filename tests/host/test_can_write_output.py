from mpsd.host.output import can_write_output


def test_a_link_is_judged_by_where_it_leads(tmp_path):
    (link := tmp_path / "plot.svg").symlink_to(tmp_path / "absent/plot.svg")
    assert not can_write_output(link)
    (tmp_path / "absent").mkdir()
    assert can_write_output(link) and not can_write_output(tmp_path)
