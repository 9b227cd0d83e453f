"""What the prolog knows of a job, kept for the task prolog and the epilog."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpsd import codec
from mpsd.errors import ConfigError
from mpsd.gpu import visible
from mpsd.host import files
from mpsd.host.output import write_output
from mpsd.nvidia import THREADS_VARIABLE
from mpsd.root.layout import Layout
from mpsd.spec import Share


class Job(NamedTuple):
    id: int
    uid: int
    gpus: tuple[int, ...]  # by the node's numbers, which a job in a cgroup does not see
    share: Share | None = None  # None for a job that has its GPUs whole
    driver_version: str = ""
    refusal: str = ""  # why it cannot have its share, through no fault of the node


class SlurmState(NamedTuple):
    path: Path

    def layout(self, gpu: int) -> Layout:
        return Layout(self.path / f"gpu{gpu}")

    def log(self, gpu: int) -> Path:
        return self.path / f"gpu{gpu}.log"

    def save(self, job: Job) -> None:
        write_output(self._file(job.id), codec.pack(job).decode())

    def forget(self, job_id: int) -> None:
        self._file(job_id).unlink(missing_ok=True)

    def job(self, job_id: int) -> Job | None:
        with suppress(OSError):
            return _read(self._file(job_id))
        return None

    def sharers_of(self, gpu: int) -> list[Job]:
        """The jobs that have a share of it. Raises OSError rather than miss one."""
        paths = (path for path in files.entries(self.path, ".json") if path.name.startswith("job"))
        jobs = filter(None, map(_read, paths))
        return sorted((job for job in jobs if job.share and gpu in job.gpus), key=lambda j: j.id)

    def _file(self, job_id: int) -> Path:
        return self.path / f"job{job_id}.json"


def is_mps_job(environment: Mapping[str, str]) -> bool:
    """Slurm sets that variable for those alone."""
    return THREADS_VARIABLE in environment


def job_from(environment: Mapping[str, str]) -> Job:
    """In a prolog or an epilog."""
    name = "SLURM_JOB_GPUS" if "SLURM_JOB_GPUS" in environment else visible.VARIABLE
    words = filter(None, environment.get(name, "").split(","))
    return Job(
        number(environment, "SLURM_JOB_ID"),
        number(environment, "SLURM_JOB_UID"),
        tuple(number({name: word}, name) for word in words),
    )


def number(environment: Mapping[str, str], name: str) -> int:
    if not (text := environment.get(name, "")).isdecimal():
        raise ConfigError(f"{name} is {text!r}, not a number; this command is for Slurm to run")
    return int(text)


def _read(path: Path) -> Job | None:
    with suppress(*files.NO_RECORD):
        return codec.unpack(Job, path.read_bytes())
    return None
