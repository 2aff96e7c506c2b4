"""Finds the source files of `cpc embed`, and names the array that each one becomes."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from cpc.data.files.folders import describe_strays, find_files
from cpc.errors import InputError
from cpc.tasks.modalities import FileReader


def find_sources(inputs: Sequence[Path], reader: FileReader) -> dict[str, Path]:
    """Return the files in `inputs` that `reader` can read, by the name of their array.

    A file keeps its path within the folder that was given, so the input `data` maps `a/1.npy` to
    `data/a/1.wav`. Hidden files and files of other types are skipped, and a line says so.
    """
    sources: dict[str, Path] = {}
    skipped = []
    for name, path in _list_files(inputs, reader.modality):
        if not name.startswith(".") and name.lower().endswith(reader.suffixes):
            _add_source(sources, name, path)
        elif not name.endswith(".npy"):  # Earlier output may well lie beside its sources.
            skipped.append(name)
    if not sources:
        raise InputError(
            f"the checkpoint takes {reader.modality}, and {inputs[0]} has none; give files such "
            f"as {reader.suffixes[0]}."
        )
    if skipped:
        print(f"Skipped {describe_strays(skipped)}")
    return sources


def _list_files(inputs: Sequence[Path], modality: str) -> Iterator[tuple[str, Path]]:
    """Yield the name of each file, relative to the folder that was given, and its full path."""
    for file_or_folder in inputs:
        if not file_or_folder.exists():
            raise InputError(
                f"{file_or_folder} does not exist; give files or folders of {modality}."
            )
        if file_or_folder.is_dir():
            for name in find_files(file_or_folder, ("",)):  # Every name ends with "".
                yield name, file_or_folder / name
        else:
            yield file_or_folder.name, file_or_folder


def _add_source(sources: dict[str, Path], name: str, path: Path) -> None:
    """Add `path` to `sources`. A file may be given twice, but two files cannot share an array."""
    array_name = str(PurePosixPath(name).with_suffix(".npy"))
    first_path = sources.setdefault(array_name, path)
    if first_path != path and not first_path.samefile(path):
        raise InputError(
            f"{first_path} and {path} would both become {array_name}; rename one, or give a "
            "folder that holds them under different names."
        )
