"""Reads the limits that Linux's control groups, version 1 or 2, set on this job."""

import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")  # Its lines are id:controllers:group.
ROOT = Path("/sys/fs/cgroup")


def core_limit() -> float:
    """Return the processor time that the job may use, in cores. With no quota it is infinite."""
    limits = [math.inf]
    for folder in _folders("cpu"):
        # Version 2 has the quota and its period in one file, and version 1 has a file for each.
        words = _words(folder / "cpu.max")
        if not words:
            words = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if words and words[0].isdecimal():  # No quota is written as "max" or as -1.
            quota, period = words[:2]
            limits.append(int(quota) / int(period))
    return min(limits)


def memory_limit() -> float:
    """Return the memory that the job may use, in bytes. With no limit it is infinite."""
    limits = [math.inf]
    for folder in _folders("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += [int(word) for word in _words(folder / name) if word.isdecimal()]
    return min(limits)


def kill_counter() -> Path | None:
    """Find the file whose line `oom_kill N` counts the processes killed for lack of memory."""
    names = "memory.events", "memory.oom_control"
    paths = [folder / name for folder in _folders("memory") for name in names]
    return next((path for path in paths if "oom_kill" in _words(path)), None)


def _folders(controller: str) -> Iterator[Path]:
    """Yield this process's group and then those above it, since any of them may set a limit."""
    for line in _words(MEMBERSHIP):
        if line.count(":") < 2:
            continue
        _, controllers, group = line.split(":", 2)
        if not controllers:  # Version 2 has one hierarchy for all controllers.
            hierarchy = ROOT
        elif controller in controllers.split(","):
            hierarchy = ROOT / controller
        else:
            continue
        innermost = Path(group.lstrip("/"))
        for folder in innermost, *innermost.parents:
            yield hierarchy / folder


def _words(path: Path) -> list[str]:
    """Return the words of a file, or none if it cannot be read."""
    try:
        return path.read_text().split()
    except OSError:
        return []
