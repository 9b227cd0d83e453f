"""A text's YAML documents, and the one of them that the device plugin reads."""

import re
from collections.abc import Iterator

from mpsd.config import plugin, yaml_tree
from mpsd.config.model import Config
from mpsd.config.tree import Field, Notes, Text
from mpsd.errors import ConfigError

# After any comments: a table's header, or `key =`.
_TOML = re.compile(r"""(?:\s|#.*)*+(?:\[+ *"?settings\b|\[[^\],{\n]+\]|[\w."' -]++\t*=)""")
_SHARING_KEYS = ("sharing", "mps", "timeSlicing")


def is_toml(text: str) -> bool:
    return _TOML.match(text) is not None


def parse(text: Text, notes: Notes, spent: yaml_tree.Extent | None = None) -> Iterator[Field]:
    return (
        Field(node, notes) for node in yaml_tree.documents(_unindent(text, notes), notes, spent)
    )


def first_in(body: Field) -> Field:
    """A look at the first document of a text, which warns of nothing."""
    return next(parse(body.as_document(), Notes(body.notes.source, None)), body)


def _unindent(text: Text, notes: Notes) -> Text:
    """YAML takes a document with a margin as it is, unless the margin is tabs or moves a `---`."""
    margin = re.search(r"^([ \t]*+)[^#\n]", text.content, re.MULTILINE)
    if margin is None or not margin[1]:
        return text
    if margin[1][0] == " " and f"\n{margin[1]}---" not in f"\n{text.content}":
        return text
    notes.tolerate(
        f"{notes.source}:{text.first_line}: the device plugin will refuse a file that is indented "
        "like this; start its outermost lines in the first column"
    )
    lines = (line.removeprefix(margin[1]) for line in text.content.split("\n"))
    return text._replace(content="\n".join(lines))


def is_plain(document: Field) -> bool:
    """Whether it is empty, or has the plugin's sections and nothing that suggests another form."""
    keys = document.keys
    if not keys:
        return document.value in (None, {})
    return keys <= set(plugin.LAYOUT[""]) and keys != {"resources"}


def read_plugin_form(document: Field) -> Config:
    notes = document.notes
    if notes.odd_spaces_line:
        notes.tolerate(
            f"{notes.source}:{notes.odd_spaces_line}: the device plugin will misread or refuse the "
            "no-break or invisible spaces that start on this line; retype them as plain spaces"
        )
    listed = document.get("resources")
    if listed and isinstance(listed.value, list) and listed.value:
        first = listed.as_list()[0]
        if "pattern" not in first.keys and {"replicas", *_SHARING_KEYS} & {
            *first.keys,
            *document.keys,
        }:
            kind = "timeSlicing" if "timeSlicing" in document.keys else "mps"
            listed.refuse(
                f"expected keys with values, found a list; `{kind}` and `resources` belong under "
                f"`sharing`, as sharing.{kind}.resources: indent each level further than the last"
            )
    return plugin.read(document)


def warn_of_name(notes: Notes, name: str | None) -> None:
    if name is not None:
        notes.warn(f"{notes.source}: {notes.flag} has no effect: the file is a single config")


def warn_of_later(first: Field, later: Iterator[Field]) -> None:
    try:
        if all(document.value is None for document in later):
            return
    except ConfigError:  # the plugin never gets this far either
        pass
    first.warn("only this first YAML document has any effect; remove what follows its `---`")
