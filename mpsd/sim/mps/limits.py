"""Limits, parsed and printed as carelessly as the real daemon does."""

import re

_DEVICES = 32


def leading_integer(text: str) -> int:
    """C's atoi."""
    match = re.match(r"-?[0-9]+", text)
    return int(match[0]) if match else 0


class Limits:
    def __init__(self, inherited: "Limits | None" = None) -> None:
        self.threads: float = inherited.threads if inherited else 100.0
        self.memory_mib: dict[int, int] = dict(inherited.memory_mib) if inherited else {}
        self.priority = 0

    def get_priority(self, *_: str) -> str:
        return str(self.priority)

    def set_priority(self, value: str = "", *_: str) -> str:
        if (priority := leading_integer(value)) not in (0, 1):
            return "Invalid priority value - must be 0 or 1!"
        self.priority = priority
        return ""

    def get_threads(self, *_: str) -> str:
        return f"{self.threads:.1f}"

    def set_threads(self, value: str = "", *_: str) -> str:
        match = re.match(r"[0-9]*\.?[0-9]+", value)
        if match and 0 < float(match[0]) <= 100:
            self.threads = float(match[0])
        return self.get_threads()

    def get_memory(self, device: str = "", *_: str) -> str:
        if not (mib := self.memory_mib.get(leading_integer(device))):
            return ""
        return f"{mib}M" if mib < 1024 else f"{mib // 1024}G"

    def set_memory(self, device: str = "", value: str = "", *_: str) -> str:
        if not re.match(r"-?[0-9]", device):
            value = ""  # a UUID stores nothing, and clears device 0
        if 0 <= (ordinal := leading_integer(device)) < _DEVICES:
            unit = 1024 if re.match(r"-?[0-9]+G", value) else 1
            self.memory_mib[ordinal] = leading_integer(value) * unit % (1 << 44)
        return ""

    def for_client(self) -> str:
        memory = (f"{device}={mib}" for device, mib in self.memory_mib.items() if mib)
        return " ".join([self.get_threads(), *memory])
