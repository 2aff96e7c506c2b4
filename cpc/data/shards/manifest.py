"""The manifest, which describes a folder of shards. docs/data.md specifies the format."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cpc.errors import InputError

VERSION = 3
READABLE_VERSIONS = (2, 3)

# These files lie beside the shards.
MANIFEST = "manifest.json"
INDEX = "index.npy"
TOKENISER = "tokeniser.model"

# These are the extensions of the members that label a recording.
PHONES = "phones.npy"
TRANSCRIPT = "txt"

SPLITS = ("train", "dev", "test")
TRAIN, DEV, TEST = range(len(SPLITS))  # The index stores a split as its position in SPLITS.
NO_LABEL = -1
NO_FOLD = -1
MAX_CLASSES = 10_000
UNKNOWN_SPEAKER = "(unknown)"


@dataclass(frozen=True)
class Manifest:
    """The content of manifest.json.

    Attributes:
        modality: The kind of data, such as "audio".
        shards: The name, size in bytes and number of samples of each shard.
        classes: The class names of each task that has labels. For text, it names the books.
        left_out: The reason for each source file that is in no shard.
        index_crc32: The checksum of the index file.
        content_crc32: The checksum of all samples, by which a resumed run detects changed data.
        tokeniser_crc32: The checksum of the tokeniser file, if there is one.
        split: How the data was split, in words.
        folds: The names of the folds, if probes cross-validate.
        label_sets: Each combination of class numbers, if any item has several classes.
        version: The version of the format.
    """

    modality: str
    shards: list[dict[str, str | int]]
    classes: dict[str, list[str]]
    left_out: dict[str, str]
    index_crc32: int
    content_crc32: int
    tokeniser_crc32: int | None = None
    split: str | None = None
    folds: list[str] = field(default_factory=list)
    label_sets: list[list[int]] = field(default_factory=list)
    version: int = VERSION

    def dumps(self) -> str:
        """Return the manifest as JSON, with the version first."""
        return json.dumps({"version": self.version} | asdict(self), indent=1)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Read the manifest of `folder`, and refuse one that is missing, damaged or too new."""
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
