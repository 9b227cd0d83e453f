"""Read a config of any form."""

from mpsd import keep_released_names
from mpsd.config import decoding, documents
from mpsd.config.model import Config
from mpsd.config.tree import NAME_FLAG, Field, Notes, Text, TreeNode
from mpsd.errors import ConfigError
from mpsd.startup import config_forms

keep_released_names(__name__)


def read_config(
    data: bytes, source: str, *, name: str | None = None, flag: str = NAME_FLAG
) -> Config:
    """`source` names the file in messages, and `name`, given with `flag`, picks a config in it.

    Raises ConfigError, and nothing else, whatever the bytes.
    """
    content, odd_line = decoding.plain_spaces(decoding.decode(data, source))
    text, notes = Text(content), Notes(source, odd_line, flag)
    config = _read_plain(text, notes, name or None)
    if config is None:
        notes = Notes(source, odd_line, flag)
        config = config_forms.read(text, notes, name or None)
    return config._replace(
        warnings=notes.warnings,
        standalone_only=tuple(notes.standalone_only),
        plugin_refusals=tuple(notes.plugin_refusals),
    )


def _read_plain(text: Text, notes: Notes, name: str | None) -> Config | None:
    """The usual file: one document in the plugin's own form. None for any other."""
    if documents.is_toml(text.content):
        return None
    found = documents.parse(text, notes)
    try:
        first = next(found, Field(TreeNode(None, 1), notes))
        if not documents.is_plain(first) or next(found, None) is not None:
            return None
    except ConfigError:  # what to say depends on the form
        return None
    documents.warn_of_name(notes, name)
    return documents.read_plugin_form(first)
