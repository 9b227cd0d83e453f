"""What editors, web pages and templates do to a file, and files that are no config at all."""

import base64
import textwrap

import pytest
import yaml

from mpsd.config import yaml_tree
from mpsd.config.render import render
from mpsd.config.tree import MAX_BYTES, MAX_WARNINGS
from tests.config.forms import FORMS, TOML
from tests.configs import block, entry, mps, read, refusal

DAMAGE = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "indent": lambda text: textwrap.indent(text, "    "),
    "tab margin": lambda text: textwrap.indent(text, "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "zero-width spaces": lambda text: text.replace("mps", "mps\u200b"),
}


@pytest.fixture(autouse=True, params=["libyaml", "pure Python"])
def parser(request, monkeypatch):
    if request.param != "libyaml":
        monkeypatch.setattr(yaml_tree, "_LOADER", yaml.BaseLoader)


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_file_means_what_a_clean_one_does(form):
    for name, damage in DAMAGE.items():
        assert render(read(damage(FORMS[form]))) == render(read(FORMS[form])), name


@pytest.mark.parametrize("damage", ["bom", "crlf", "utf-16-le", "utf-16-be", "indent"])
def test_what_the_plugin_takes_too_draws_no_warning(damage):
    assert read(DAMAGE[damage](mps())).warnings == ()


def test_no_break_spaces_are_named_where_the_plugin_would_trip_on_them():
    assert read(mps().replace("  mps", "\u00a0 mps")).plugin_refusals[0].startswith("f:3: ")
    assert "no-break" in read(FORMS["config map"].replace("  mps", "\u00a0 mps")).warnings[0]
    assert read(DAMAGE["no-break spaces"](TOML)).warnings == ()
    assert read("# 10\u00a0GB\n" + mps()).warnings == ()


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (mps().replace("  mps", "\tmps"), 3, "indented with a tab"),
        ("flags:\n  migStrategy: \u201cnone\u201d", 2, "typographic quotes"),
        (TOML.replace('"mps"', "\u201cmps\u201d"), 2, "typographic quotes"),
        (mps().replace("- {", "\u2013 {"), 5, "typographic dash"),
        (mps(entry("{{ .Values.replicas }}")), 5, "unrendered template"),
        (mps(entry("'${REPLICAS}'")), 5, "unrendered template"),
        ("{{- if .Values.mps }}\n" + mps(), 1, "unrendered template"),
        (TOML.replace("4", "${replicas}"), 3, "unrendered template"),
        (TOML.replace('"mps"', '"{{ strategy }}"'), 2, "unrendered template"),
        ("flags:\n  migStrategy:none", 1, "put a space after the colon"),
        ("sharing:\n    mps:\n  timeSlicing:", 3, "check the indentation"),
        ("version: v1\n# caf\u00e9".encode("cp1252"), 2, "save the file as UTF-8"),
        (mps().encode("utf-16-le"), 1, "control character"),
        ("# \u00e9\u00e9\u00e9\u00e9\na:\n\x1b", 3, "control character '\\x1b'"),
        ("a:\nb:\n\x1b".encode("utf-16"), 3, "control character '\\x1b'"),
        (f"```toml\n{TOML}```", 1, "Markdown code fence"),
        ('{\n  // sharing\n  "version": "v1"\n}', 2, "not //"),
        ("a: &a [*a]", 1, "no finished anchor"),
    ],
)
def test_a_refusal_names_the_cause(text, line, cause):
    message = refusal(read, text)
    assert message.startswith(f"f:{line}: ")
    assert cause in message


def doubling(item):
    lines = (f"a{n + 1}: &a{n + 1} {item.replace('*', f'*a{n}')}" for n in range(70))
    return "a0: &a0 {k: v}\n" + "\n".join(lines)


PAST_THE_LIMITS = {
    "size": ("#" * (MAX_BYTES + 1), "larger than 1 MiB"),
    "brackets": ("a: " + "[" * 500_000, "more than 64 deep"),
    "just too deep": ("a: " + "[" * 64 + "]" * 64, "more than 64 deep"),
    "values": ("a: [" + "1," * 500_000 + "]", "more than 50000 values"),
    "toml values": ("".join(f"[t{n}{'.a' * 60}]\n" for n in range(8000)), "more than 50000 values"),
    "dashes": ("- " * 500_000, "more than 64 deep"),
    "depth by alias": (doubling("[*]"), "more than 64 deep"),
    "aliases": (doubling("[*, *]"), "expand past 1 MiB"),
    "merges": (doubling("{<<: [*, *]}"), "expand past 1 MiB"),
    "a long alias": (f"a: &a {'x' * 400_000}\nb: [*a, *a]", "expand past 1 MiB"),
    "inside a ConfigMap": (block("any", doubling("[*, *]")), "expand past 1 MiB"),
    "toml brackets": ("a = " + "[" * 500_000, "more than 64 deep"),
    "toml dots": ("a." * 500_000 + "a = 1", "more than 64 deep"),
    "toml dots twice": (f"[{'a.' * 40}a]\n{'a.' * 40}a = 1", "more than 64 deep"),
}


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_file_past_the_limits_is_refused(case):
    text, said = PAST_THE_LIMITS[case]
    assert said in refusal(read, text)


def test_a_file_at_the_limits_is_read():
    text = mps() + "a: " + "[" * 63 + "]" * 63 + "\n"
    assert read(text.ljust(MAX_BYTES, "#")).wants_mps


def test_warnings_are_bounded():
    warnings = read(mps() + "".join(f"key{n}: 1\n" for n in range(1000))).warnings
    assert warnings[MAX_WARNINGS:] == (f"f: and {1000 - MAX_WARNINGS} more warnings",)


def test_foreign_text_stays_text():
    (warning,) = read(mps() + '"\\e[2J\\nx": 1').warnings
    assert warning.isprintable()


def test_several_manifests_pasted_with_an_indent():
    text = "kind: NodePool\n---\nkind: EC2NodeClass\nspec:\n" + block("userData", TOML, 2)
    assert read(text).wants_mps
    assert read(textwrap.indent(text, "  ")).mps == read(text).mps


@pytest.mark.parametrize("padding", ["", " ", "  "])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_user_data_that_is_still_encoded(encode, padding):
    assert "`base64 -d`" in refusal(read, encode((TOML + padding).encode()))
