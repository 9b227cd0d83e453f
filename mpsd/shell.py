"""Commands that mpsd advises."""

import os
import shlex


def shell(*words: object) -> str:
    """Words for root to paste. Any process can choose some of them, so each stays one word."""
    return " ".join(_quote(str(word)) for word in words)


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
