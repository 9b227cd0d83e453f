"""What text or a mapping looks like, before it is read. Text may be broken, so it is not parsed."""

import re
from collections.abc import Set

from mpsd.config import bottlerocket, documents, mig_parted, plugin, releases
from mpsd.config.tree import Field


def _key(names: str, value: str = "") -> re.Pattern[str]:
    """One of these keys in YAML or JSON, outside a comment as a rule."""
    return re.compile(rf"""(?m)(?:^|[{{,])[ \t]*+["']?(?:{names})["']?:{value}""")


def _any_case(names: Set[str]) -> str:
    """For text, what `Field.plugin_keys` is for a mapping."""
    return f"(?i:{'|'.join(sorted(names))})"


OWN_SECTIONS = frozenset({"flags", "sharing"})  # either one marks the plugin's config
_KINDS = frozenset({"mps", "timeslicing"})
_FLAGS = {key.casefold() for key in plugin.LAYOUT["flags"]} - {"plugin"}  # which is too common

_SHARING, _KIND = _key(_any_case({"sharing"})), _key(_any_case(_KINDS))
_OWN_SECTION = _key(_any_case(OWN_SECTIONS))
# Weaker signs count only as NVIDIA spells them: `Version` or `Sharing` may be another program's.
_VERSION = _key("version", r""" *+["']?v1\b""")
_TELLTALE = _key("sharing|migStrategy|timeSlicing")
_SECTION = _key("flags|imex|resources")
_LAYOUTS = _key(mig_parted.KEY)
_SURE = re.compile(f'({_any_case(_KINDS)}|migStrategy|{mig_parted.KEY})"?:')
_WRAPPER = _key(f"config|devicePlugin|mig|migManager|mps|userData|- op|{mig_parted.KEY}")
_USER_DATA = re.compile(r"(?m)^[^#\n]*?(?:kubelet.dev|device.(?:sharing|partitioning).strategy)")


def mentions_user_data(text: str) -> bool:
    """Bottlerocket's settings for NVIDIA's plugin, even under a misspelt table."""
    return _USER_DATA.search(text) is not None


def mentions_settings(text: str) -> bool:
    if _TELLTALE.search(text) or mentions_user_data(text):
        return True
    if _SHARING.search(text) and _KIND.search(text):
        return True
    return bool(_VERSION.search(text) and (text.count(":") == 1 or _SECTION.search(text)))


def is_surely_settings(text: str) -> bool:
    """Of text that `mentions_settings` or layouts, but cannot be parsed."""
    return _SURE.search(text) is not None


def could_wrap(text: str) -> bool:
    return bool(_WRAPPER.search(text) or mentions_settings(text)) and not documents.is_toml(text)


def opens_with_version(text: str) -> bool:
    """As the plugin's config and mig-parted's do, and nothing that wraps them."""
    return _VERSION.match(text) is not None


def mentions_layouts(body: Field) -> bool:
    if isinstance(body.value, str):
        return bool(_LAYOUTS.search(body.value))
    return mig_parted.KEY in body.keys


def has_sharing(body: Field) -> bool:
    return _has(body, {"sharing"}, _SHARING)


def has_own_section(body: Field) -> bool:
    return _has(body, OWN_SECTIONS, _OWN_SECTION)


def _has(body: Field, keys: Set[str], in_text: re.Pattern[str]) -> bool:
    if isinstance(body.value, str):
        return bool(in_text.search(body.value))
    return not keys.isdisjoint(body.plugin_keys)


def is_config(field: Field) -> bool:
    """Whether a mapping is the plugin's config, wherever it stands."""
    flags = (_FLAGS & each.plugin_keys for each in field.spellings("flags"))
    if _is_v1(field) and (field.keys & OWN_SECTIONS or any(flags)):
        return True
    return any(_KINDS & sharing.plugin_keys for sharing in field.spellings("sharing"))


def is_kind(key: str) -> bool:
    return key.casefold() in _KINDS


def is_sharing_section(key: str, field: Field) -> bool:
    """`timeSlicing` or `mps` as in a config, which the charts' own `mps` is not."""
    return is_kind(key) and bool(field.plugin_keys & {"resources", "replicas"})


def is_whole_config(document: Field) -> bool:
    """The same for all of a text, where less will do, and Bottlerocket's JSON counts too."""
    is_bare = _is_v1(document) and documents.is_plain(document)
    return is_bare or is_config(document) or bottlerocket.holds_table(document)


def _is_v1(field: Field) -> bool:
    version = field.get("version")
    return version is not None and version.value == "v1"


def names_a_chart(field: Field, levels: int = 3) -> bool:
    """Whether one of NVIDIA's charts is named in this mapping, or in those just below it."""
    if isinstance(field.value, str):
        return len(field.value) < 200 and releases.CHART_NAME.search(field.value) is not None
    inner = field.as_mapping().values() if levels and field.keys else ()
    return any(names_a_chart(child, levels - 1) for child in inner)
