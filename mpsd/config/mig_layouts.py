"""Choose among the MIG layouts that a file holds."""

from itertools import chain

from mpsd.config import (
    containers,
    forms,
    mig_parted,
    releases,
    shapes,
)
from mpsd.config.model import NO_LAYOUT_TAKEN, MigSettings
from mpsd.config.search import Held, Search
from mpsd.config.tree import Field
from mpsd.errors import ConfigError

_NO_OWN_LAYOUTS = ("", "default-mig-parted-config")
_NO_LAYOUT = "all-disabled"  # the Operator's default, whether or not the file has such a layout


def read(found: Search, name: str | None, *, optional: bool) -> MigSettings | None:
    """`optional`: a fault in layouts that nobody asked for must not cost the node its sharing."""
    if name == "":
        return None
    try:
        layouts = list(chain.from_iterable(map(_layouts_in, found.layouts)))
        return mig_parted.read(_prefer_named(found, layouts, name).body)
    except ConfigError as error:
        if name is not None or not optional:
            raise
        found.layouts[0].body.notes.warn(f"{error}{NO_LAYOUT_TAKEN}")
        return None


def config_maps(found: Search) -> list[Field]:
    """The names of the ConfigMaps from which releases take their layouts."""
    names = (release.values.get(*releases.LAYOUTS, "name") for release in found.releases)
    return [name for name in names if name and name.value not in _NO_OWN_LAYOUTS]


def _layouts_in(held: Held) -> list[Held]:
    document = held.body
    if isinstance(document.value, str):
        document, _ = forms.parse(document.as_document(), document.notes)
    if mig_parted.KEY not in document.keys:
        document.refuse(f"{mig_parted.KEY} is not at the top level; put it beside `version`")
    layouts = mig_parted.layouts(document)
    if not shapes.has_own_section(document):
        mig_parted.refuse_other_keys(document)
    return [Held(name, body, held.chart, held.owner) for name, body in layouts.items()]


def _prefer_named(found: Search, layouts: list[Held], name: str | None) -> Held:
    """As for configs, the ConfigMap that a release names comes first, and another is warned of."""
    maps = config_maps(found)
    owners = [each.value for each in maps]
    named = [held for held in layouts if maps and (held.chart or held.owner in owners)]
    defaults = (release.values.get(*releases.LAYOUTS, "default") for release in found.releases)
    # Among configs the first of rival defaults counts. A wrong layout would destroy slices.
    stated = releases.agreed(defaults) if name is None else None
    if stated and stated.value == _NO_LAYOUT:
        if not containers.called(_NO_LAYOUT, layouts):
            stated = None
        elif not containers.called(_NO_LAYOUT, named) and named:  # the Operator's own has it
            return containers.pick(_NO_LAYOUT, layouts, stated)
    among = named if named and containers.keeps_to(named, name) else layouts
    held = _choose_layout(found, among, name, stated)
    if held not in named:
        containers.warn_of_other_map(held, next(iter(maps), None))
    return held


def _choose_layout(
    found: Search, layouts: list[Held], name: str | None, stated: Field | None
) -> Held:
    place = found.layouts[0].body
    if name is not None:
        return containers.pick(
            name, layouts if containers.called(name, layouts) else [*found.configs, *layouts], place
        )
    if stated:
        return containers.pick(containers.name_in(stated, layouts), layouts, stated)
    if len(layouts) > 1:
        place.refuse(
            f"holds {len(layouts)} MIG layouts; pick one with {place.notes.flag}: "
            + containers.listing(layouts)
        )
    return layouts[0]
