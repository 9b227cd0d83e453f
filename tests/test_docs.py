"""The manual's commands, examples and links work, and its generated parts are current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from mpsd import __version__
from mpsd.cli.main import COMMANDS, command_parser, main

CHECKOUT = Path(__file__).parent.parent
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
REFERENCE = (CHECKOUT / "docs/commands.md").read_text()
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^|\$ |\| |&& |-- )mpsd ([a-z][^|&#\n]*)", re.MULTILINE)
# What the pages call the file that they have just shown.
SAVED_AS = {"yaml": "settings.yaml config.yaml", "toml": "settings.toml user-data.toml"}
FOUR_WAYS = "version: v1\nsharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}\n"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [block for block in FENCED.findall(page.read_text()) if block[0] in languages]


def prose(page):
    return FENCED.sub("", page.read_text())


def test_the_command_reference_and_the_state_diagram_are_current():
    pages = runpy.run_path(str(CHECKOUT / "docs/generate.py"))["pages"]()
    assert pages
    for path, text in pages.items():
        # By words, since each Python lays a help out in its own way.
        assert path.read_text().split() == text.split(), "run `make docs`"


@each_page
def test_each_command_parses_and_those_that_need_no_node_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in SAVED_AS["yaml"].split():
        Path(name).write_text(FOUR_WAYS)
    for language, text in blocks(page, "sh", "console", *SAVED_AS):
        for name in SAVED_AS.get(language, "").split():
            Path(name).write_text(text)
        typed = "\n".join(re.findall(r"(?m)^\$ .*", text)) if language == "console" else text
        for command in COMMAND.findall(typed.replace("\\\n", " ")):
            words = shlex.split(command)
            args = command_parser(words[0]).parse_args(words[1:])
            offline = "--simulate" in words or words[0] == "render"
            if offline and not args.config_file.is_absolute() and args.config_file.exists():
                assert main(words) == 0, command
                printed = capsys.readouterr().out
                if language == "console":
                    assert printed == text.partition("\n")[2]


@each_page
def test_each_config_passes_a_strict_plan(page, tmp_path):
    scripts = "".join(text for _, text in blocks(page, "sh"))
    configs = [text for _, text in blocks(page, *SAVED_AS)]
    configs += re.findall(r"<<'END'\n(.*?)^END$", scripts, re.MULTILINE | re.DOTALL)
    for text in (text for text in configs if "sharing" in text or "nvidia]" in text):
        (tmp_path / "config").write_text(text)
        node = "8xa100.40gb" if "partitioning" in text else "2xa100.40gb,t4"
        node = "7xh100,h100:2x3g.40gb" if "mig-3g.40gb" in text else node
        flags = ["--simulate", node, *(["--standalone"] if "devices" in text else [])]
        assert main(["plan", "--strict", "--config-file", f"{tmp_path}/config", *flags]) == 0, text


@each_page
def test_commands_and_flags_named_in_the_text_exist(page):
    for name, rest in re.findall(r"`mpsd ([a-z][a-z-]*)([^`]*)`", prose(page)):
        assert name in COMMANDS
        own = "".join(re.findall(rf"(?ms)^#+ mpsd {name}\b.*?(?=^#+ mpsd |\Z)", REFERENCE))
        for flag in set(re.findall(r"--[a-z][a-z-]*", rest)) - {"--help"}:
            listed = rf"^(?:  |\[Shared flags\].*[` ]){flag}[\s`]"
            assert re.search(listed, own, re.MULTILINE), f"mpsd {name} {flag}"


@each_page
def test_make_targets_exist(page):
    targets = re.search(r"^\.PHONY: (.*)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)[1]
    named = re.findall(r"(?:^|`|\$ )make ([a-z][a-z0-9-]*)", page.read_text(), re.MULTILINE)
    assert set(named) <= set(targets.split())


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {str(page.relative_to(CHECKOUT)) for page in PAGES[1:]}


@pytest.mark.parametrize(
    "path", ["deploy/helm/Chart.yaml", "deploy/Containerfile", "docs/kubernetes.md"]
)
def test_the_chart_and_the_image_s_tag_follow_the_version(path):
    stated = re.findall(r"(?m)(?:mpsd:|^version: )(\d\S+)", (CHECKOUT / path).read_text())
    assert {each.replace("-dev", ".dev") for each in stated} == {__version__}
