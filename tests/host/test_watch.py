import os

import anyio
import pytest

from mpsd.host.watch import FileWatch


def edit(path):
    path.write_text("new")


def rename_over(path):
    path.with_name("draft").write_text("new")
    path.with_name("draft").replace(path)


def swap_data(path):
    (path.parent / "..v2").mkdir()
    (path.parent / "..v2" / path.name).write_text("new")
    (path.parent / "..next").symlink_to("..v2")
    os.replace(path.parent / "..next", path.parent / "..data")


def assert_noticed(path, *changes):
    async def watch():
        watcher = FileWatch(path)
        await watcher.touched()
        for change in changes:
            change()
            with anyio.fail_after(20):  # less than the poll that covers for missing events
                await watcher.touched()

    anyio.run(watch)


@pytest.mark.parametrize("change", [edit, rename_over, swap_data, os.unlink])
def test_a_configmaps_file_is_followed_through_a_link_elsewhere(tmp_path, change):
    volume = tmp_path / "volume"
    (volume / "..v1").mkdir(parents=True)
    (volume / "..v1" / "any").write_text("old")
    (volume / "..data").symlink_to("..v1")
    (volume / "any").symlink_to("..data/any")
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "config.yaml").symlink_to(volume / "any")
    assert_noticed(tmp_path / "config" / "config.yaml", lambda: change(volume / "any"))


def test_a_file_is_followed_into_a_directory_that_does_not_exist_yet(tmp_path):
    path = tmp_path / "etc" / "settings.yaml"
    assert_noticed(path, path.parent.mkdir, lambda: edit(path), lambda: rename_over(path))


def test_a_loop_of_links_is_watched_until_it_is_mended(tmp_path):
    path = tmp_path / "loop"
    path.symlink_to("loop")
    assert_noticed(path, lambda: rename_over(path))
