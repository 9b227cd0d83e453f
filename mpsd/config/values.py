"""The small languages inside the device plugin's config: names, devices, sizes, durations."""

import re

from mpsd.config.model import MemoryLimit
from mpsd.config.tree import MAX_INTEGER, Field
from mpsd.nvidia import BARE_UUID, RESOURCE_DOMAIN, UUID
from mpsd.spec import DEVICE_NUMBER, DNS_NAME

_PREFIX = f"{RESOURCE_DOMAIN}/"
_MAX_NAME = 63
_SIZE = r"([0-9]{1,15})(?:\.([0-9]{1,9}))? ?(?:%|([kKMGT])(i?)B?)"
_DURATION = r"infinite|[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|[uµμ]s|ms|s|m|h)){1,20})"


def quotes_refused(field: Field) -> None:
    field.tolerate("a number or boolean in quotes", "remove the quotes")


def refused_unless_standalone(field: Field, what: str, fix: str) -> None:
    """For what is right in itself, and a fault only where the stock plugin reads the file."""
    field.notes.needs_standalone(message := field.plugin_refusal(what, fix))
    field.notes.refused_by_plugin(message)


def boolean(field: Field) -> bool:
    return field.as_bool(quotes_refused)


def resource_name(field: Field) -> str:
    """In full: the plugin adds `nvidia.com/` where it is missing."""
    name = field.value.removeprefix(_PREFIX) if isinstance(field.value, str) else ""
    if len(_PREFIX + name) > _MAX_NAME:
        field.refuse(f"longer than {_MAX_NAME} characters, {_PREFIX} included; shorten it")
    if not re.fullmatch(DNS_NAME, name):
        field.expected(
            "a resource name such as nvidia.com/gpu (lower-case letters, digits, - and .)",
            ["nvidia.com/gpu"],
        )
    return _PREFIX + name


def devices(field: Field) -> int | tuple[str, ...] | None:
    if field.value == "all":
        return None
    if isinstance(field.value, list):
        return tuple(map(_device, field.as_list()))
    return field.as_int(1, MAX_INTEGER, quotes_refused, "all, a count, or a list of GPUs")


def _device(field: Field) -> str:
    text = field.value if isinstance(field.value, str) else ""
    if re.fullmatch(DEVICE_NUMBER, text):
        return text
    if re.fullmatch(BARE_UUID, text):
        refused_unless_standalone(field, "a UUID without GPU-", "write GPU- before it")
        return f"GPU-{text}"
    if re.fullmatch(UUID, text):
        return text
    if field.value is None:  # Go leaves the index at its zero value
        return "0"
    return str(field.as_int(0, MAX_INTEGER, quotes_refused, "a GPU's index or UUID (GPU-...)"))


def memory_limit(field: Field) -> MemoryLimit:
    """Sizes are Kubernetes quantities: Gi is 2**30 bytes, and G is 10**9."""
    text = field.value if isinstance(field.value, str) else ""
    if text.lower() == "none":
        return MemoryLimit("none")
    match = re.fullmatch(_SIZE, text)
    if match is None:
        field.expected("a size with its unit (12Gi, 1.5Gi, 8000M), a percentage (50%) or none")
    whole, decimals, prefix, binary = match.groups("")
    number, scale = int(whole + decimals), 10 ** len(decimals)
    if not prefix:
        if not scale <= 100 * number <= 100 * 100 * scale:
            field.expected("a percentage from 0.01 to 100")
        return MemoryLimit(text, basis_points=100 * number // scale)
    unit = (1024 if binary else 1000) ** ("KMGT".index(prefix.upper()) + 1)
    mib = number * unit // scale >> 20
    if not 1 <= mib <= 1 << 30:
        field.expected("a size from 1Mi to 1024Ti, or none for no limit")
    return MemoryLimit(text, mib=mib)


def duration(field: Field) -> str | int:
    if isinstance(field.value, str) and re.fullmatch(_DURATION, field.value):
        return field.value
    if isinstance(field.value, float):
        field = field._replace(node=field.node._replace(value=int(field.value)))
    return field.as_int(-MAX_INTEGER, MAX_INTEGER, quotes_refused, "a duration such as 60s")
