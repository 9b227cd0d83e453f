"""The node's labels, as a feature file for Node Feature Discovery.

The file has two parts: labels that describe the node, then the live `mps.ready`. A writer keeps
the part that it has no news of, so that `mpsd run` and `mpsd mig` can share one file.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from mpsd.agent.options import Options
from mpsd.agent.planning import unchecked_plan
from mpsd.config.model import Config
from mpsd.errors import ConfigError
from mpsd.gpu.model import Node
from mpsd.host.output import write_output
from mpsd.labels import MPS_READY, make_labels
from mpsd.plan import Plan
from mpsd.service import Feedback, Service, Snapshot
from mpsd.status import Status

_EXPIRY = "# +expiry-time="  # it covers the lines after it
_LIFETIME_S = 60.0  # of mps.ready=true; it spans a restart of mpsd


def describe_node(
    options: Options, config: Config, node: Node, plan: Plan
) -> tuple[str, tuple[str, ...]]:
    """The first part, and the warnings that come with it."""
    labels = make_labels(
        config, node.gpus, plan, mig_strategy=options.mig_strategy, standalone=options.standalone
    )
    return labels.text(added_only=options.added_labels_only), plan.warnings + labels.warnings


class LabelsFile(NamedTuple):
    path: Path
    mig_strategy: str | None
    added_only: bool
    standalone: bool = False

    @classmethod
    def of(cls, options: Options, path: Path) -> Self:
        return cls(path, options.mig_strategy, options.added_labels_only, options.standalone)

    def update(self, config: Config, node: Node, held: Mapping[str, str] | None = None) -> bool:
        """True if the file changed."""
        return self.write(self.describe(config, node, held)[0], self.read()[1])

    def describe(
        self, config: Config, node: Node, held: Mapping[str, str] | None = None
    ) -> tuple[str, tuple[str, ...]]:
        options = Options(
            mig_strategy=self.mig_strategy,
            standalone=self.standalone,
            added_labels_only=self.added_only,
        )
        return describe_node(options, config, node, unchecked_plan(options, config, node, held))

    def read(self) -> tuple[str, str]:
        """The two parts as they are now."""
        described = live = ""
        with suppress(OSError, ValueError):
            for line in self.path.read_text().splitlines() if self.path.is_file() else ():
                if line.startswith((_EXPIRY, f"{MPS_READY}=")):
                    live += f"{line}\n"
                else:
                    described += f"{line}\n"
        return described, live

    def write(self, described: str, live: str) -> bool:
        return write_output(self.path, described + live)


class LabelsService(Service):
    def __init__(
        self,
        file: LabelsFile,
        feedback: Feedback,
        tick_s: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._file, self._feedback, self._clock = file, feedback, clock
        self._lifetime_s = max(_LIFETIME_S, 6 * tick_s)
        self._renewed_at = 0.0
        self._config: Config | None = None
        self._node: Node | None = None
        self._described = ""
        self._is_news = False

    def update(self, snapshot: Snapshot) -> None:
        status = snapshot.status
        self._describe(snapshot)
        on_disk = "" if self._is_news else self._file.read()[0]
        self._file.write(on_disk or self._described, self._live(status))
        self._is_news = False

    def _describe(self, snapshot: Snapshot) -> None:
        status, config, node = snapshot.status, snapshot.config, snapshot.node
        if config is None or node is None:
            return
        if node.has_lost(snapshot.gpus):
            node = self._node or node.with_known(snapshot.gpus)
        if config is self._config and node is self._node:
            return
        self._config, self._node = config, node
        try:
            described, warnings = self._file.describe(config, node, status.held)
        except ConfigError as error:
            warnings = (f"left as they were, since the GPUs no longer suit the config: {error}",)
        else:
            self._described, self._is_news = described, True
        unsaid = (warning for warning in warnings if warning not in status.warnings)
        self._feedback.note("labels", next(unsaid, None))

    def _live(self, status: Status) -> str:
        if not (status.ready and any(daemon.planned for daemon in status.daemons)):
            return f"{MPS_READY}=false\n"
        now = self._clock()
        if not 0 <= now - self._renewed_at < self._lifetime_s / 3:  # the clock can step back
            self._renewed_at = now
        expiry = time.gmtime(self._renewed_at + self._lifetime_s)
        return f"{_EXPIRY}{time.strftime('%Y-%m-%dT%H:%M:%SZ', expiry)}\n{MPS_READY}=true\n"
