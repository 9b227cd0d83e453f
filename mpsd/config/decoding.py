"""Bytes to text, undoing what editors and web pages do to a file."""

import codecs
import re

from mpsd.config.tree import MAX_BYTES
from mpsd.errors import ConfigError

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]")
_ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_INVISIBLE = "\u200b\u2060\ufeff"


def decode(data: bytes, source: str) -> str:
    """UTF-8, or UTF-16 with its mark: the encodings that the device plugin reads."""
    if len(data) > MAX_BYTES:
        raise ConfigError(
            f"{source}: larger than 1 MiB, which no config is; check that it is the right file"
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if wide else "utf-8"
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(
            f"{source}:{line}: not {encoding.upper()} text; save the file as UTF-8"
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if control := None if text.replace("\n", "").isprintable() else _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise ConfigError(
            f"{source}:{line}: holds the control character {control[0]!r}; "
            "remove it, and save the file as plain UTF-8 text"
        )
    return text


def plain_spaces(text: str) -> tuple[str, int | None]:
    """The text with ordinary spaces only, and the first line where that matters, if any."""
    if text.isascii():
        return text, None
    table = str.maketrans(_ODD_SPACES, " " * len(_ODD_SPACES), _INVISIBLE)
    code = (line.partition("#")[0] for line in text.split("\n"))
    changed = (number for number, line in enumerate(code, 1) if line != line.translate(table))
    return text.translate(table), next(changed, None)
