"""Probe results, as a run directory keeps them."""

import json
import zlib
from pathlib import Path
from typing import Any

from cpc.errors import InputError
from cpc.files import replacing
from cpc.runs.files import PROBES

VERSION = 2
"""The version of the format, which every result stores."""
Result = dict[str, Any]
"""The content of a probe's JSON file. docs/probes.md describes its keys."""


def tag(protocol: dict[str, Any], supervised_steps: int | None = None) -> str:
    """Return a checksum of eight hex digits that distinguishes one protocol from another.

    It is part of file names and W&B keys, and depends on the order of the protocol's entries.
    """
    return f"{zlib.crc32(json.dumps([protocol, supervised_steps]).encode()):08x}"


def result_path(
    run_dir: Path, protocol: dict[str, Any], step: int, supervised_steps: int | None
) -> Path:
    """Return a result's default path, which differs whenever the step, data or protocol does."""
    kind = f"{protocol['task']}-{protocol['features']}"
    return run_dir / PROBES / f"{kind}-step{step}-{tag(protocol, supervised_steps)}.json"


def write_result(path: Path, result: Result) -> None:
    """Write `result` as JSON. Any earlier file is replaced only once the new one is complete."""
    with replacing(path) as file:
        file.write(json.dumps(result, indent=2).encode() + b"\n")


def read_result(path: Path) -> Result | None:
    """Return the result at `path`, or None if the file is missing or is no probe result.

    A result in another version of the format is refused.
    """
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(result, dict) or "version" not in result or "protocol" not in result:
        return None
    if result["version"] != VERSION:
        raise InputError(
            f"{path} has format version {result['version']}, not {VERSION}; upgrade or move it."
        )
    return result


def results_of(run_dir: Path, run_id: str) -> list[Result]:
    """Return the results of the run `run_id`, from its probes folder and from beside that."""
    paths = sorted([*run_dir.glob("*.json"), *run_dir.glob(f"{PROBES}/*.json")])
    results = [read_result(path) for path in paths]
    return [result for result in results if result and result.get("run_id") == run_id]
