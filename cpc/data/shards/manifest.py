"""The shard format's description of itself. docs/data.md specifies the format."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cpc.errors import InputError

VERSION = 3
READABLE_VERSIONS = (2, 3)
MANIFEST, INDEX, TOKENISER = "manifest.json", "index.npy", "tokeniser.model"
PHONES, TRANSCRIPT = "phones.npy", "txt"  # The members that label a recording.
SPLITS = ("train", "dev", "test")
TRAIN, DEV, TEST = range(len(SPLITS))
NO_LABEL, NO_FOLD, MAX_CLASSES = -1, -1, 10_000
UNKNOWN_SPEAKER = "(unknown)"


@dataclass(frozen=True)
class Manifest:
    modality: str
    shards: list[dict[str, str | int]]  # The name, bytes and samples of each.
    classes: dict[str, list[str]]  # Names, for each task that has labels, or of books.
    left_out: dict[str, str]  # The reason for each source file that is in no shard.
    index_crc32: int
    content_crc32: int  # Of every sample, so that a resumed run can tell that its data changed.
    tokeniser_crc32: int | None = None
    split: str | None = None  # How it was made, in words.
    folds: list[str] = field(default_factory=list)  # Their names, if probes cross-validate.
    label_sets: list[list[int]] = field(default_factory=list)  # If an item has several classes.
    version: int = VERSION

    def dumps(self) -> str:
        return json.dumps({"version": self.version} | asdict(self), indent=1)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            problem = f"has no {MANIFEST}" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {problem}; give a folder that `cpc prepare` finished.")
        try:
            fields = json.loads(path.read_bytes())
            version = fields["version"]
            if version in READABLE_VERSIONS:
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error}); run `cpc prepare` again.") from error
        raise InputError(
            f"{path} has format version {version}, not {VERSION}; use the cpc that wrote it, or "
            "run `cpc prepare` again."
        )
