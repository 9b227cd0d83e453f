import pytest

from mpsd.agent.mig_follow import Follower, is_being_applied
from mpsd.agent.options import Options
from mpsd.errors import ConfigError
from mpsd.host import config_file
from mpsd.mig.node import Host
from mpsd.mig.record import StateDir
from mpsd.root.layout import Layout
from mpsd.sim.gpus import parse_node
from mpsd.status import Phase, Reload, ReloadResult, Status
from tests.configs import entry, mps


def test_the_labels_outlast_the_default_config_until_mpsd_restarts(tmp_path, monkeypatch):
    (path := tmp_path / "settings.yaml").write_text(mps())
    monkeypatch.setattr(config_file, "DEFAULT_CONFIG_FILE", path)
    options = Options(labels_file=tmp_path / "labels")
    (follower := Follower(options, Layout(tmp_path), options.load_config())).follow_edits()
    path.unlink()
    assert follower.follow(parse_node("t4")) == []
    assert "mps.capable=true" in options.labels_file.read_text()
    as_empty = Reload(ReloadResult.APPLIED, "", 0, config_file.digest(b""))
    restarted = Status(ready=True, phase=Phase.IDLE, config_file=str(path), last_reload=as_empty)
    monkeypatch.setattr("mpsd.agent.mig_follow.read_status", lambda _: restarted)
    path.mkdir()  # unreadable, which is not absent
    follower.follow(parse_node("t4"))
    assert "mps.capable=true" in options.labels_file.read_text()
    path.rmdir()
    follower.follow(parse_node("t4"))
    assert "mps.capable=false" in options.labels_file.read_text()


def digest(replicas):
    return config_file.digest(mps(entry(replicas)).encode())


@pytest.mark.parametrize("key", ["announced_digest", "config_digest"])
@pytest.mark.parametrize("its_path", ["settings.yaml", "a link to it"])
@pytest.mark.parametrize(("announced", "replicas"), [(8, 8), (4, 4), (2, None)])
def test_a_live_supervisor_judges_an_edit(
    tmp_path, monkeypatch, key, its_path, announced, replicas
):
    (path := tmp_path / "settings.yaml").write_text(mps(entry(4)))
    options = Options(config_file=path, labels_file=(labels := tmp_path / "labels"))
    (follower := Follower(options, Layout(tmp_path), options.load_config())).follow_edits()
    path.write_text(mps(entry(8)))
    status = Status(
        True,
        pid=7,
        config_file=str(tmp_path / its_path),
        last_reload=Reload(ReloadResult.APPLIED, "", 0, digest(8)),
        **{key: digest(announced)},
    )
    monkeypatch.setattr("mpsd.agent.mig_follow.read_status", lambda _: status)
    failures = follower.follow(parse_node("t4"))
    if replicas:
        assert not failures and f"gpu.replicas={replicas}\n" in labels.read_text()
    else:
        assert "the labels wait" in str(*failures) and not labels.exists()


def test_under_a_broken_edit_the_labels_follow_the_gpus_unless_one_was_missed(
    tmp_path, monkeypatch
):
    (path := tmp_path / "settings.yaml").write_text(mps(entry(4)))
    options = Options(config_file=path, labels_file=(labels := tmp_path / "labels"))
    (follower := Follower(options, Layout(tmp_path), options.load_config())).follow_edits()
    path.write_text("sharing: [")
    assert str(path) in str(*follower.follow(parse_node("2xt4")))
    assert {"nvidia.com/gpu.count=2", "nvidia.com/gpu.replicas=4"} <= {*labels.read_text().split()}
    labels.unlink()
    missed = Status(False, announced_digest=digest(8))
    monkeypatch.setattr("mpsd.agent.mig_follow.read_status", lambda _: missed)
    assert follower.follow(parse_node("t4")) and not labels.exists()
    for text, gpus in ((mps(entry(8)), "t4"), (mps(entry(2)), "t4"), ("sharing: [", "3xt4")):
        path.write_text(text)
        follower.follow(parse_node(gpus))
    assert {"nvidia.com/gpu.count=3", "nvidia.com/gpu.replicas=2"} <= {*labels.read_text().split()}
    for replicas, text in ((2, mps(entry(2))), (8, "sharing: [")):  # a rollback that it missed
        missed = missed._replace(announced_digest=digest(replicas))
        path.write_text(text)
        labels.unlink()
        follower.follow(parse_node("t4"))
    assert not labels.exists()


def test_the_watch_pauses_for_an_apply_with_another_state_directory(tmp_path, monkeypatch):
    host = Host(Layout(tmp_path), StateDir(tmp_path / "state"), 1)
    assert not is_being_applied(host)
    monkeypatch.setattr("mpsd.agent.mig_follow.being_partitioned", lambda _: ("GPU-aa",))
    assert is_being_applied(host)


def test_the_plugin_may_read_the_config_but_not_the_labels(tmp_path):
    (path := tmp_path / "settings.yaml").write_text(mps())
    options = Options(path, plugin_config=path, labels_file=(labels := tmp_path / "labels"))
    config, layout = options.load_config(), Layout(tmp_path)
    assert Follower(options, layout, config).follow(parse_node("t4")) == []
    with pytest.raises(ConfigError, match="both name"):
        Follower(options._replace(plugin_config=labels), layout, config)
