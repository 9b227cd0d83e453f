"""One walk through a manifest, which finds settings by their shape and not by the tool around them.

Text that mentions settings is parsed and walked in its turn. All such text shares one set of
bounds, and its depth adds to that of the manifest.
"""

import re
from typing import NamedTuple

from mpsd.config import bottlerocket, documents, mig_parted, releases, shapes, yaml_tree
from mpsd.config.releases import Dialect, Release
from mpsd.config.tree import MAX_DEPTH, TOO_DEEP, Field, Notes, TreeNode
from mpsd.errors import ConfigError

_LITERAL = re.compile(r"([\w.-]++)=(?=.*:)", re.DOTALL)  # NAME=TEXT, as kubectl and kustomize take
_VALUES_KEY = re.compile("values", re.IGNORECASE)
_REFERENCE = re.compile(
    r"\S+\.(ya?ml|gotmpl)|(\$\{|\{\{).*+\s*+"
)  # a file, or a template's variable
_ELSEWHERE_KEY = re.compile("valuesFrom|values?_?files?", re.IGNORECASE)
_OWN_CHART = (
    " (NVIDIA's chart, that is; for mpsd's own, leave it, and plan what `helm template` prints)"
)


class Held(NamedTuple):
    """One config among those of a file."""

    name: str
    body: Field  # text, as a rule
    chart: Field | None = None  # the Helm values around it
    owner: str = ""  # the name of the object around it


class Container(NamedTuple):
    field: Field
    configs: tuple[Held, ...]
    default: Field | None = None
    config_map: Field | None = None  # the name of a ConfigMap that is kept elsewhere
    release: Release | None = None
    is_config_map: bool = False


class _Place(NamedTuple):
    key: str = ""  # the nearest
    depth: int = 0
    owner: str = ""
    ours: bool = False  # something around it names one of NVIDIA's charts
    home: str = ""  # inside a release's values: where its configs belong
    stored: bool = False  # inside a ConfigMap, which installs nothing


class Search:
    """What the documents given to `add` hold."""

    def __init__(self) -> None:
        self.containers: list[Container] = []
        self.layouts: list[Held] = []  # mig-parted's configs, each with its named layouts
        self.unreadable: list[ConfigError] = []  # of text that seems to hold settings
        self.elsewhere: list[Field] = []  # references to values that are not in the file
        self.strays: list[str] = []  # warnings of settings that stand where nothing reads them
        self.chosen: Held | None = None  # once the reader has picked a config
        self.has_chosen = False  # it may also pick none
        self._spent = yaml_tree.Extent()

    @property
    def releases(self) -> list[Release]:
        return [container.release for container in self.containers if container.release]

    @property
    def configs(self) -> list[Held]:
        return [held for container in self.containers for held in container.configs]

    def add(self, document: Field) -> None:
        data = document.get("data") or document  # a ConfigMap's `data:`, with or without that line
        bodies = list(data.as_mapping().values()) if data.keys else []
        texts = [body.value for body in bodies if isinstance(body.value, str) and body.value]
        if (
            "kind" not in document.keys
            and texts
            and all("\n" in text or shapes.mentions_settings(text) for text in texts)
            and all(isinstance(b.value, str | None) or shapes.is_config(b) for b in bodies)
        ):
            self._config_map(data, data, _Place())
        else:
            self._visit(document, _Place())

    def _visit(self, field: Field, place: _Place) -> None:
        if isinstance(field.value, str):
            self._text(field, place)
        if not isinstance(field.value, dict | list):
            return
        if place.depth >= MAX_DEPTH:
            field.refuse(TOO_DEEP)
        if not place.home and (values := releases.assignments(field, place.key)):
            dialect = releases.dialect_of(values) or (releases.CHART if place.ours else None)
            if dialect:
                self._release(Release(values, dialect, place.owner, assigned=True), place)
                return
        if isinstance(field.value, dict):
            self._mapping(field, place)
        else:
            for item in field.as_list():
                self._visit(item, place._replace(depth=place.depth + 1))

    def _mapping(self, field: Field, place: _Place) -> None:
        label = field.get("metadata", "name") or field.get("name")
        if label and isinstance(label.value, str) and not place.home:
            place = place._replace(owner=label.value)
        kind = found.value if (found := field.get("kind")) else None
        if kind == "ConfigMap":
            if "data" in field.keys or "name" not in field.keys:  # else a reference to one
                name = field.get("metadata", "name")
                owner = name.value if name and isinstance(name.value, str) else ""
                self._config_map(field, field.get("data"), place._replace(owner=owner))
        elif kind == "CustomResourceDefinition":
            return
        elif dialect := self._dialect(field, place):
            self._release(Release(field, dialect, "" if place.stored else place.owner), place)
        elif mig_parted.KEY in field.keys or (shapes.is_config(field) and "kind" not in field.keys):
            self._loose(field, place)
        elif (
            place.depth
            and (settings := field.get("settings"))
            and (place.key == "bottlerocket" or bottlerocket.PARENT in settings.keys)
        ):
            self._hold(field, place.owner or place.key, place)
        else:
            data = field.get("spec", *releases.OPERATOR.configs)
            if kind == "ClusterPolicy" and data and data.value:
                data.warn("a ClusterPolicy has no such field; put the configs in a ConfigMap")
            place = place._replace(ours=place.ours or shapes.names_a_chart(field))
            # An object's annotations and status hold copies of it, some of them stale.
            self._children(field, place, but=("metadata", "status") if kind else ())

    def _children(self, field: Field, place: _Place, but: tuple[str, ...] = ()) -> None:
        for key, child in field.as_mapping().items():
            if place.ours and child.value and _ELSEWHERE_KEY.fullmatch(key):
                self.elsewhere.append(child)
            if place.home and shapes.is_sharing_section(key, child):
                self._stray(child, place, is_layout=False)
            elif key not in but:
                self._visit(child, place._replace(key=key, depth=place.depth + 1))

    def _dialect(self, field: Field, place: _Place) -> Dialect | None:
        """The chart that this mapping is the values of, if it is."""
        if place.key.casefold() == "flags":  # a config's, whose keys the chart has too
            return None
        if place.stored and shapes.is_config(field) and not releases.has_chart_keys(field):
            return None  # whatever its key is called
        named = releases.CHART_NAME.fullmatch(place.key) is not None
        expected = named or _VALUES_KEY.search(place.key) is not None
        if place.home and not expected:  # a part of the chart, unless it is a subchart's values
            holds = field.get(*releases.CHART.configs) or field.get(*releases.OPERATOR.config)
            if not holds or place.key in releases.PARTS:
                return None
        if dialect := releases.dialect_of(field):
            return dialect
        config = field.get("config")
        keys = config.keys & {"name", "default"} if config else set()
        is_misfiled = config is not None and bool(config.keys & {"data", "sharing", "timeSlicing"})
        if not place.depth:
            is_values = bool(keys) or is_misfiled or releases.could_be_values(field)
        elif expected and (named or place.ours):
            is_values = bool(keys) or releases.could_be_values(field) or shapes.is_config(field)
            is_values |= is_misfiled
        else:  # the values of some chart, perhaps
            is_bare = shapes.is_config(field) and ("version" not in field.plugin_keys)
            is_values = expected and (len(keys) == 2 or is_bare)
        return releases.likely_dialect(field) if is_values else None

    def _release(self, release: Release, place: _Place) -> None:
        releases.warn_of_mistakes(release)
        values, dialect = release.values, release.dialect
        section = release.config(dialect.section)
        configs = tuple(
            Held(name, body, values, place.owner) for name, body in _bodies(section).items()
        )
        for held in configs:
            if shapes.mentions_layouts(held.body):
                self._misplaced_layouts(held.body)
        field = release.config() or values
        self.containers.append(
            Container(field, configs, release.config("default"), release.config_map, release)
        )
        parted = values.get(*releases.LAYOUTS, "data")
        place = place._replace(ours=False, home=dialect.home)
        for name, body in _bodies(parted).items():
            if not shapes.mentions_layouts(body):
                self._visit(body, place)
                continue
            self.layouts.append(Held(name, body, values, place.owner))
            if name != "config.yaml":
                body.warn("the MIG manager reads only the key config.yaml; rename this one")
        strays = {k: field for k, field in values.as_mapping().items() if _is_config_key(k)}
        for key, field in strays.items():
            self._stray(field, place, is_layout=key == mig_parted.KEY)
        rest = _without(_without(values, section), parted)
        self._children(rest, place, but=tuple(strays))

    def _config_map(self, field: Field, data: Field | None, place: _Place) -> None:
        configs = []
        bodies = _bodies(data)
        for name, body in bodies.items():
            inside = _Place(name, place.depth + 2, place.owner, place.ours, stored=True)
            if self._unwrap(body, inside):
                continue
            if self._take_layouts(name, body, place):
                configs.append(Held(name, body, owner=place.owner))
        if configs or not bodies:
            self.containers.append(Container(field, tuple(configs), is_config_map=True))

    def _text(self, field: Field, place: _Place) -> None:
        text = field.as_text()
        if field.path.endswith("]") and (literal := _LITERAL.match(text)):
            text, place = text[literal.end() :], place._replace(key=literal[1])
            field = field._replace(node=field.node._replace(value=text))
        if place.ours and _VALUES_KEY.match(place.key) and _REFERENCE.fullmatch(text):
            self.elsewhere.append(field)
        is_toml = documents.is_toml(text)
        if self._unwrap(field, place):
            return
        if place.key == "userData" or (is_toml and shapes.mentions_user_data(text)):
            self._hold(field, place.owner or place.key, place)
        elif (shapes.mentions_layouts(field) or shapes.mentions_settings(text)) and not is_toml:
            try:
                first = self._open(field)[:1]
            except ConfigError as error:
                if self._spent.exceeded:
                    raise
                if shapes.is_surely_settings(text):
                    self.unreadable.append(error)
                return
            if first and (first[0].keys & {mig_parted.KEY} or shapes.is_whole_config(first[0])):
                self._loose(field, place)

    def _loose(self, body: Field, place: _Place) -> None:
        """A config, or mig-parted's, that no ConfigMap or chart holds."""
        if place.home:
            self._stray(body, place, is_layout=shapes.mentions_layouts(body))
        elif self._take_layouts(place.key, body, place):
            self._hold(body, place.key or f"line-{body.node.line}", place)

    def _take_layouts(self, name: str, body: Field, place: _Place) -> bool:
        """True if it may hold a config too, or instead."""
        if not shapes.mentions_layouts(body):
            return True
        self.layouts.append(Held(name, body, owner=place.owner))
        return shapes.has_sharing(body)

    def _hold(self, body: Field, name: str, place: _Place) -> None:
        self.containers.append(Container(body, (Held(name, body, owner=place.owner),)))

    def _stray(self, field: Field, place: _Place, *, is_layout: bool) -> None:
        if is_layout:
            self._misplaced_layouts(field)
        else:
            field = next(iter(field.spellings("sharing")), field)
            key = field.path.rpartition(".")[2]
            what = f"`{key}`" if _is_config_key(key) or shapes.is_kind(key) else "a config"
            is_own = re.fullmatch(r"config(s\.[^.]+)?\.sharing", field.path)
            self._warn(
                field,
                f"the chart ignores {what} here; it belongs in `{place.home}`, "
                f"in a config under a name such as `default: |-`{_OWN_CHART if is_own else ''}",
            )

    def _misplaced_layouts(self, field: Field) -> None:
        self._warn(
            field,
            "mig-parted's config has no effect here; it belongs under `migManager`, as "
            "config.yaml in the GPU Operator's migManager.config.data",
        )

    def _warn(self, field: Field, problem: str) -> None:
        field.warn(problem)
        self.strays.append(f"{field.where}: {problem}")

    def _unwrap(self, field: Field, place: _Place) -> bool:
        """Walk text that wraps settings. False if it is a config itself, or holds none."""
        text = field.value
        if not isinstance(text, str) or not shapes.could_wrap(text):
            return False
        if shapes.opens_with_version(text) and not _VALUES_KEY.search(place.key):
            return False
        scratch = Notes(field.notes.source, None)
        try:
            found = self._open(field, scratch)
        except ConfigError:
            if self._spent.exceeded:
                raise
            return False
        if (
            found
            and not self._dialect(found[0], place)
            and (shapes.is_whole_config(found[0]) or mig_parted.KEY in found[0].keys)
        ):
            return False
        before = len(self.containers), len(self.layouts), len(self.strays)
        for document in found:
            if isinstance(document.value, dict | list):
                self._visit(document, place._replace(depth=place.depth + 1))
        if before == (len(self.containers), len(self.layouts), len(self.strays)):
            return False
        for warning in scratch.warnings:
            field.notes.warn(warning)
        return True

    def _open(self, field: Field, scratch: Notes | None = None) -> list[Field]:
        scratch = scratch or Notes(field.notes.source, None)
        found = documents.parse(field.as_document(), scratch, self._spent)
        return [field._replace(node=document.node) for document in found]


def _is_config_key(key: str) -> bool:
    return key == mig_parted.KEY or key.casefold() in shapes.OWN_SECTIONS


def _bodies(data: Field | None) -> dict[str, Field]:
    bodies = data.as_mapping() if data else {}
    for key in filter(_is_config_key, bodies):
        if isinstance(bodies[key].value, dict):
            name = "config.yaml" if key == mig_parted.KEY else "default"
            bodies[key].refuse(f"a name belongs here; indent the config under `{name}: |-`")
    return bodies


def _without(field: Field, part: Field | None, levels: int = 3) -> Field:
    """A copy of the mapping that lacks one of its parts."""
    if part is None or not levels or not field.keys:
        return field
    kept: dict[str, TreeNode] = {
        key: _without(child, part, levels - 1).node
        for key, child in field.as_mapping().items()
        if child.node is not part.node
    }
    return field._replace(node=field.node._replace(value=kept))
