"""Bytes to text, undoing what editors and web pages do to a file."""

from yaml.reader import Reader, ReaderError

from mpsd.config.tree import MAX_BYTES
from mpsd.errors import ConfigError

_ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_INVISIBLE = "\u200b\u2060\ufeff"


def decode(data: bytes, source: str) -> str:
    """UTF-8, or UTF-16 with its mark: the encodings that the device plugin reads."""
    if len(data) > MAX_BYTES:
        raise ConfigError(
            f"{source}: larger than {MAX_BYTES >> 20} MiB, which no config is; check that it is "
            "the right file"
        )
    try:
        text: str = Reader(data).prefix(len(data))
    except ReaderError as error:
        end, problem = error.position, f"not {error.encoding.upper()} text"
        if error.encoding == "unicode":  # it decoded, and the position counts characters
            end = data.find(chr(error.character).encode())
            problem = f"holds the control character {chr(error.character)!r}"
        line = data.count(b"\n", 0, end) + 1
        raise ConfigError(f"{source}:{line}: {problem}; save the file as UTF-8 text") from None
    return text.removeprefix("\ufeff").removesuffix("\0").replace("\r\n", "\n").replace("\r", "\n")


def plain_spaces(text: str) -> tuple[str, int | None]:
    """The text with ordinary spaces only, and the first line where that matters, if any."""
    if text.isascii():
        return text, None
    table = str.maketrans(_ODD_SPACES, " " * len(_ODD_SPACES), _INVISIBLE)
    code = (line.partition("#")[0] for line in text.split("\n"))
    changed = (number for number, line in enumerate(code, 1) if line != line.translate(table))
    return text.translate(table), next(changed, None)
