"""How a modality's files become features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from cpc.errors import InputError
from cpc.models import Backbone

# It is called with the name of a source, and a phrase that says what is wrong with it.
ReportFailure = Callable[[str, str], None]


class Piece[Key](NamedTuple):
    """Consecutive rows of one source's features, so that a long source need not fit in memory."""

    source: Key
    first: int  # The number of its first row.
    features: Tensor  # [rows, ..., dim] on the CPU. A last piece may have no rows.
    is_last: bool


@dataclass(frozen=True)
class FileReader(ABC):
    """Turns users' files into the features of `model`, for `cpc embed`.

    Attributes:
        modality: The modality's name, which is written beside the features.
        suffixes: The endings of the files that it reads, in lower case.
        default_features: Either "c" or "z".
    """

    model: Backbone
    view: dict[str, int]
    device: torch.device

    modality: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    default_features: ClassVar[str] = "c"

    @abstractmethod
    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: ReportFailure
    ) -> Iterator[Piece[str]]:
        """Yield the `features`, "c" or "z", of each named source, with its pieces in order.

        A source that has been passed to `fail` needs no more pieces.
        """

    def about(self) -> dict[str, Any]:
        """Return the entries of features.json that say where in its source each vector lies."""
        return {}

    def line_numbers(self, source: Path) -> list[int] | None:
        """Return the line of `source` that each row belongs to, if it has lines."""
        return None

    def line_by_line(self) -> "FileReader":
        """Return a reader that gives one row for each line of a file."""
        raise InputError("--lines is for a checkpoint of text; drop it.")


class WholeFileReader(FileReader):
    """A reader for files that are small enough to go through the model in one piece."""

    @abstractmethod
    def read(self, path: Path) -> Tensor:
        """Return one input of the encoder, with no batch axis. Raise InputError for a bad file."""

    def pieces(
        self, sources: Mapping[str, Path], features: str, fail: ReportFailure
    ) -> Iterator[Piece[str]]:
        """Yield one piece for each source that can be read."""
        for name, path in sources.items():
            try:
                outputs = self.model(self.read(path)[None].to(self.device))
            except (InputError, OSError) as error:
                fail(name, describe_failure(path, error))
            else:
                yield Piece(name, 0, getattr(outputs, features)[0].cpu(), is_last=True)


def describe_failure(path: Path, error: InputError | OSError) -> str:
    """Word `error` as a phrase that follows the name of the file at `path`."""
    if isinstance(error, OSError):
        return f"cannot be read ({error.strerror}); mend that"
    return str(error).removeprefix(f"{path} ").rstrip(".")
