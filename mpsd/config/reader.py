"""Tell a config's form by its content, and read it."""

from mpsd.config import decoding, plugin, yaml_tree
from mpsd.config.model import Config
from mpsd.config.tree import Field, Node, Notes, Text
from mpsd.errors import ConfigError


def read_config(data: bytes, source: str, *, name: str | None = None) -> Config:
    """`source` names the file in messages, and `name` picks among several configs in it.

    Raises ConfigError, and nothing else, whatever the bytes.
    """
    notes = Notes(source)
    content, _ = decoding.plain_spaces(decoding.decode(data, source))
    documents = yaml_tree.documents(Text(content), notes)
    config = plugin.read(Field(next(documents, Node(None, 1)), notes))
    try:
        more = any(document.value is not None for document in documents)
    except ConfigError:
        more = True
    if more:
        notes.warn(f"{source}: only the first YAML document has any effect; remove the others")
    return config._replace(
        warnings=notes.warnings,
        standalone_only=tuple(notes.standalone_only),
        plugin_refusals=tuple(notes.plugin_refusals),
    )
