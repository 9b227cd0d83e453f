"""Which Xid errors are fatal."""

import logging
from collections.abc import Iterator, Mapping

# As NVIDIA's device plugin has them.
APPLICATION_ERRORS = frozenset({13, 31, 43, 45, 68, 109})
DISABLE_VARIABLE, ENABLE_VARIABLE = "DP_DISABLE_HEALTHCHECKS", "DP_ENABLE_HEALTHCHECKS"

_ALL = 0  # so a typed 0 is `all`, as it is to that plugin

log = logging.getLogger(__name__)


class XidPolicy:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._disabled = APPLICATION_ERRORS.union(_codes(environment, DISABLE_VARIABLE))
        self._enabled = set(_codes(environment, ENABLE_VARIABLE))

    def is_fatal(self, code: int) -> bool:
        return bool({code, _ALL} & self._enabled or not {code, _ALL} & self._disabled)


def _codes(environment: Mapping[str, str], variable: str) -> Iterator[int]:
    for word in map(str.strip, environment.get(variable, "").lower().split(",")):
        if word in ("all", "xids"):
            yield _ALL
        elif word.isdecimal() and len(word) < 20:
            yield int(word)
        elif word:
            log.warning("%s: %r is skipped; give `all`, or Xids such as 48,79", variable, word)
