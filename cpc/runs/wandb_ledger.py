"""Records what has been sent to a W&B run, which W&B itself cannot say while it is offline.

Each start of a W&B run makes a part: a folder that is uploaded as it grows, or by `wandb sync`.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cpc.files import exists


@dataclass
class Sent:
    """What a W&B run has received, or will receive when its offline parts are synced."""

    step: int = 0  # The rows of metrics have been sent up to this step.
    names: set[str] = field(default_factory=set)  # These name probe results and checkpoints.


class Ledger:
    """A file of JSON lines, in which each part notes what it sends, and that it has finished.

    Args:
        folder: W&B's folder in the run directory, which holds the parts and the ledger.
        run_id: The id of the W&B run.
        part: The name of the folder that this start writes.
    """

    def __init__(self, folder: Path, run_id: str, part: str) -> None:
        self._folder = folder
        self._run_id = run_id
        self._part = part
        self._path = folder / f"sent-{run_id}.jsonl"

    def note(self, **entry: Any) -> None:
        """Note a `step`, a `name`, or that the part is `finished`."""
        with self._path.open("a") as file:
            # The line break comes first, because a kill may have cut the line before.
            file.write("\n" + json.dumps({"part": self._part, **entry}))

    def settle(self, *, is_online: bool, logged_step: int) -> Sent:
        """Find what the earlier parts deliver, and withdraw any offline one that was killed.

        A kill loses an unknown number of a part's last rows, so all of its rows are sent again.

        Args:
            is_online: Whether this start can ask the server what it has received.
            logged_step: The last step in metrics.csv.
        """
        if not exists(self._path):
            self._create(logged_step)
        sent = Sent()
        for part, entries in self._entries_by_part().items():
            is_finished = any("finished" in entry for entry in entries)
            is_offline_part = part.startswith("offline")
            if not is_finished and is_offline_part and self._withdraw(part):
                continue
            # The server knows better how much arrived from an online part that was killed.
            if is_finished or is_offline_part or not is_online:
                sent.step = max(sent.step, *(entry.get("step", 0) for entry in entries))
            sent.names |= {entry["name"] for entry in entries if "name" in entry}
        return sent

    def _create(self, logged_step: int) -> None:
        """Start the ledger. Any part that it finds is taken to hold every row logged so far."""
        parts = {path.name for path in self._folder.glob(f"offline-run-*-{self._run_id}")}
        has_earlier_parts = bool(parts - {self._part})
        self.note(part="earlier", step=logged_step if has_earlier_parts else 0)
        self.note(part="earlier", finished=True)

    def _entries_by_part(self) -> dict[str, list[dict[str, Any]]]:
        parts: dict[str, list[dict[str, Any]]] = {}
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError):  # The line is empty, or a kill has cut it.
                entry = json.loads(line)
                parts.setdefault(entry["part"], []).append(entry)
        return parts

    def _withdraw(self, part: str) -> bool:
        """Hide a part from `wandb sync`, and say whether that was in time."""
        log = self._folder / part / f"run-{self._run_id}.wandb"
        if exists(log.with_suffix(".wandb.synced")):
            return False
        with suppress(FileNotFoundError):
            log.rename(log.with_suffix(".withdrawn"))
        return True
