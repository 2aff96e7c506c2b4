import json
import shutil

import pytest

from cpc.runs.directory import read_record

PROTOCOL = {
    "task": "phone",
    "unit": "frame",
    "features": "c",
    "alignment": "centre",
    "hidden": None,
    "seed": 0,
}
PROTOCOL |= {"classes": 20, "files": {"train": 9, "dev": 1, "test": 2}, "data_crc32": 1}


@pytest.fixture
def forge(run, tmp_path):
    """A copy of a real run, with other settings and made-up probe results."""

    def forged(
        name, accuracy, *, seed=0, step=6, failure=None, protocol=(), record=(), seen=0, **model
    ):
        folder = tmp_path / "runs" / name
        if not folder.exists():
            shutil.copytree(run, folder)
        content = read_record(run) | {"id": name, "failure": failure} | dict(record)
        content["config"]["seed_everything"] = seed
        content["config"]["model"] |= model
        (folder / "run.json").write_text(json.dumps(content))
        result = {"version": 2, "run_id": name, "step": step, "accuracy": accuracy, "network": {}}
        result |= {"protocol": PROTOCOL | dict(protocol), "test_files_seen_in_pretraining": seen}
        details = {"cpc": {"accuracy": accuracy}, "mfcc": {"accuracy": 0.25}}
        result |= {"baselines": {"mfcc": 0.25}, "details": details}
        (folder / f"{len(list(folder.iterdir()))}.json").write_text(json.dumps(result))
        return folder

    return forged
