"""mig-parted's config: named layouts, each a list of rules.

What mig-parted refuses is refused, unless its meaning is plain.
"""

import re

from mpsd.config import hints
from mpsd.config.model import MigRule, MigSettings
from mpsd.config.tree import MAX_INTEGER, Field
from mpsd.nvidia import PCI_VENDOR

KEY = "mig-configs"
_RULE_KEYS = ("devices", "device-filter", "mig-enabled", "mig-devices")
_PROFILE = r"([0-9]{1,2}c\.)?[0-9]{1,2}g\.[0-9]{1,4}gb([-+][a-zA-Z][a-zA-Z0-9.,]{0,40})?"
_PCI_ID = "0[xX][0-9a-fA-F]{1,8}"


def layouts(document: Field) -> dict[str, Field]:
    """The layouts by name, not yet read."""
    fields = document.as_mapping()
    if version := document.get("version"):
        version.as_choice(["v1"])
    else:
        document.warn("mig-parted will refuse a file without a version; add `version: v1`")
    if not fields[KEY].as_mapping():
        fields[KEY].refuse("holds no layout; indent the named layouts under it")
    return fields[KEY].as_mapping()


def refuse_other_keys(document: Field) -> None:
    for key, field in document.as_mapping().items():
        if key not in ("version", KEY):
            field.refuse(
                f"unknown key; mig-parted's config has version and {KEY}, with the layouts"
            )


def read(layout: Field) -> MigSettings:
    if not layout.as_list():
        layout.refuse("lists nothing; add a rule such as `- {devices: all, mig-enabled: false}`")
    return MigSettings(rules=tuple(map(_rule, layout.as_list())))


def _quotes_refused(field: Field) -> None:
    field.warn("mig-parted will refuse a number or boolean in quotes; remove the quotes")


def _rule(item: Field) -> MigRule:
    fields = item.as_mapping()
    for key, field in fields.items():
        if re.fullmatch(_PROFILE, key):
            field.refuse("belongs under mig-devices; indent it further")
        if key not in _RULE_KEYS:
            hint = hints.for_value(key, _RULE_KEYS) or f"; the keys are {', '.join(_RULE_KEYS)}"
            field.refuse(f"unknown key{hint}")
    for key, example in (("devices", "all"), ("mig-enabled", "true")):
        if key not in fields:
            item.refuse(f"{key} is missing; add `{key}: {example}`")
    enabled = fields["mig-enabled"].as_bool(_quotes_refused)
    if enabled and "mig-devices" not in fields:
        item.refuse("mig-devices is missing; list the slices, or write `mig-devices: {}` for none")
    slices = _slices(fields["mig-devices"]) if "mig-devices" in fields else ()
    if slices and not enabled:
        fields["mig-devices"].refuse("slices need `mig-enabled: true`; set it, or remove them")
    return MigRule(
        item.where, enabled, slices, _devices(fields["devices"]), _filter(item.get("device-filter"))
    )


def _slices(field: Field) -> tuple[tuple[str, int], ...]:
    counts = {}
    for profile, count in field.as_mapping().items():
        if not re.fullmatch(_PROFILE, profile):
            count.refuse(hints.in_text(profile) or "is not a profile; write one such as 1g.10gb")
        counts[profile] = count.as_int(0, MAX_INTEGER, _quotes_refused, "a count of slices")
    if counts and not any(counts.values()):
        field.refuse("every count is 0; raise one, or write `mig-devices: {}` for no slices")
    return tuple((profile, count) for profile, count in counts.items() if count)


def _devices(field: Field) -> tuple[int, ...] | None:
    if field.value == "all":
        return None
    if not isinstance(field.value, list):
        field.expected("all, or a list of indices such as [0, 1]", ["all"])
    return tuple(
        item.as_int(0, MAX_INTEGER, _quotes_refused, "a GPU's index") for item in field.as_list()
    )


def _filter(field: Field | None) -> tuple[int, ...]:
    if field is None or field.value == "":
        return ()
    return tuple(map(_pci_id, field.as_list() if isinstance(field.value, list) else [field]))


def _pci_id(field: Field) -> int:
    value, number = field.value, 0
    if type(value) is int:
        field.warn("mig-parted will refuse a PCI id without quotes; add them")
        number = value
    elif isinstance(value, str) and re.fullmatch(f"{_PCI_ID}:{_PCI_ID}", value):
        field.refuse(
            "mpsd cannot tell GPUs apart by subsystem; keep the id before the colon, "
            "and pick the GPUs with `devices`"
        )
    elif isinstance(value, str) and re.fullmatch(_PCI_ID, value):
        number = int(value, 16)
    if not 0xFFFF < number <= 0xFFFFFFFF:
        field.expected('a PCI id, device then vendor, such as "0x20B010DE"')
    if number & 0xFFFF != PCI_VENDOR:
        field.warn("matches no GPU; an NVIDIA id ends in 10DE, as in 0x20B010DE")
    return number
