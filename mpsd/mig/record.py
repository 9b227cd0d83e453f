"""What must outlive a reboot: the modes that wait for one, and the reboot already spent on them."""

import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from mpsd import codec
from mpsd.errors import HostError
from mpsd.gpu.partitions import MigGpu
from mpsd.host import files, procfs

DEFAULT_STATE_DIR = Path("/var/lib/mpsd")


class Modes(NamedTuple):
    boot_id: str = ""
    enabled: dict[str, bool] = {}  # by UUID  # noqa: RUF012 (never mutated)

    def of_boot(self, boot_id: str) -> Mapping[str, bool]:
        return self.enabled if self.boot_id == boot_id else {}


class Record(NamedTuple):
    pending: Modes = Modes()  # the driver said that these need a reset
    rebooted_for: Modes = Modes()  # mpsd has rebooted to bring these about, from that boot

    def resets_required(self, gpus: Sequence[MigGpu], boot_id: str) -> dict[str, bool]:
        """The modes, by UUID, that were recorded in this boot and still wait."""
        recorded = self.pending.of_boot(boot_id)
        return {
            seen.gpu.uuid: seen.pending_enabled
            for seen in gpus
            if recorded.get(seen.gpu.uuid) == seen.pending_enabled != seen.gpu.mig_enabled
        }

    def out_of_sight(self, gpus: Sequence[MigGpu], boot_id: str) -> dict[str, bool]:
        """The modes that were recorded in this boot for GPUs that are not among these."""
        recorded = self.pending.of_boot(boot_id)
        visible = {seen.gpu.uuid for seen in gpus}
        return {uuid: mode for uuid, mode in recorded.items() if uuid not in visible}

    def may_reboot(self, boot_id: str) -> bool:
        """Asking again within one boot is no second reboot: the first has not happened."""
        return not self.rebooted_for.enabled or self.rebooted_for.boot_id == boot_id

    def after_apply(
        self, gpus: Sequence[MigGpu], pending: Mapping[str, bool], boot_id: str
    ) -> Self:
        """Only a reboot that achieved all that it was for, with nothing left, earns another.

        GPU by GPU would not do: two GPUs that each lose their mode in a reboot would take turns.
        """
        modes = {seen.gpu.uuid: seen.gpu.mig_enabled for seen in gpus}
        worked = not pending and self.rebooted_for.enabled.items() <= modes.items()
        return self._replace(
            pending=Modes(boot_id, dict(pending)) if pending else Modes(),
            rebooted_for=Modes() if worked else self.rebooted_for,
        )


class StateDir(NamedTuple):
    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "mig.json"

    @property
    def lock_file(self) -> Path:
        return self.path / "mig.lock"

    def load(self) -> Record:
        """A record that cannot be read may have told of a reboot, so it counts as one."""
        try:
            return codec.unpack(Record, self.record_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Record()
        except (OSError, ValueError):
            return Record(rebooted_for=Modes("unknown", {"unreadable record": True}))

    def save(self, record: Record) -> None:
        """On the disk when this returns."""
        data = codec.pack(record)
        with self._explained(), ExitStack() as cleanup:
            files.write_atomically(self.record_file, data, durable=True)
            for directory in (self.path, self.path.parent):
                fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
                cleanup.callback(os.close, fd)
                os.fsync(fd)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One command at a time changes partitions, or reboots for them."""
        with self._explained():
            files.make_dirs(self.path)
            fd = files.open_lock(self.lock_file)
        try:
            try:
                fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                holder = procfs.describe_holder(files.lock_holder(fd) or 0)
                raise HostError(f"{holder} is changing MIG partitions; let it finish") from None
            yield
        finally:
            os.close(fd)

    def is_locked(self) -> bool:
        return files.lock_holder_at(self.lock_file) is not None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HostError(
                f"cannot write to {self.path}: {error.strerror}; run as root, or point "
                "--state-dir at a writable directory that survives a reboot"
            ) from None
