"""The limits that Linux's control groups, version 1 or 2, set on this job."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def core_limit() -> float:
    """The processor time that the job may use, in cores. It is infinite if there is no quota."""
    limits = [math.inf]
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max")
        words = words or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if words and words[0].isdecimal():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def memory_limit() -> float:
    """The memory that the job may use, in bytes. It is infinite if there is no limit."""
    limits = [math.inf]
    for folder in _folders("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += [int(word) for word in _words(folder / name) if word.isdecimal()]
    return min(limits)


def kill_counter() -> Path | None:
    """The file whose line `oom_kill N` counts the processes killed for lack of memory."""
    names = "memory.events", "memory.oom_control"
    paths = [folder / name for folder in _folders("memory") for name in names]
    return next((path for path in paths if "oom_kill" in _words(path)), None)


def _folders(controller: str) -> Iterator[Path]:
    """This process's group and then those above it, since any of them may set a limit."""
    for line in _words(MEMBERSHIP):
        if line.count(":") < 2:
            continue
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, own = ROOT / controller if controllers else ROOT, Path(group.lstrip("/"))
            yield from (top / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
