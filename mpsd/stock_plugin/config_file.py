"""Keep the device plugin's file rendered from the config that the supervisor has taken."""

from pathlib import Path

from mpsd.config.render import render
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file
from mpsd.host.output import write_output
from mpsd.root.layout import Layout
from mpsd.service import Service, Snapshot


class PluginConfigFile(Service):
    def __init__(self, path: Path, layout: Layout, mig_strategy: str | None = None) -> None:
        self._path, self._layout, self._strategy = path, layout, mig_strategy
        self._digest = self._text = ""

    def update(self, snapshot: Snapshot) -> None:
        """Also puts back a file that someone has edited or removed."""
        config, digest = snapshot.config, snapshot.config_digest
        if config is None:  # whatever the last supervisor wrote matches the last good plan
            return
        if digest != self._digest:
            try:
                body = render(config, mps_root=str(self._layout.root), mig_strategy=self._strategy)
            except ConfigError as error:
                raise HostError(f"cannot write {self._path}: {error}") from None
            self._digest, self._text = digest, config_file.rendered_header(digest) + body
        write_output(self._path, self._text)
