"""Probe results, as a run directory keeps them."""

import json
import zlib
from pathlib import Path
from typing import Any

from cpc.errors import InputError
from cpc.files import replacing
from cpc.runs.files import PROBES

VERSION = 2
Result = dict[str, Any]


def tag(protocol: dict[str, Any], supervised_steps: int | None = None) -> str:
    return f"{zlib.crc32(json.dumps([protocol, supervised_steps]).encode()):08x}"


def result_path(
    run_dir: Path, protocol: dict[str, Any], step: int, supervised_steps: int | None
) -> Path:
    """A name that differs whenever the step, the data or the protocol does."""
    kind = f"{protocol['task']}-{protocol['features']}"
    return run_dir / PROBES / f"{kind}-step{step}-{tag(protocol, supervised_steps)}.json"


def write_result(path: Path, result: Result) -> None:
    with replacing(path) as file:
        file.write(json.dumps(result, indent=2).encode() + b"\n")


def read_result(path: Path) -> Result | None:
    """None if `path` is no probe result."""
    try:
        result: Result = json.loads(path.read_bytes())
        version, _ = result["version"], result["protocol"]
    except (OSError, ValueError, TypeError, KeyError):
        return None
    if version != VERSION:
        raise InputError(f"{path} has format version {version}, not {VERSION}; upgrade or move it.")
    return result


def results_of(run_dir: Path, run_id: str) -> list[Result]:
    """Those of this run, wherever in its directory `--out` put them."""
    paths = sorted([*run_dir.glob("*.json"), *run_dir.glob(f"{PROBES}/*.json")])
    return [each for each in map(read_result, paths) if each and each.get("run_id") == run_id]
