"""Kaldi's data folders, in which wav.scp names the recordings. No command in it is ever run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cpc.data.files.items import Item, parse_times
from cpc.data.files.text import read_text
from cpc.data.files.titles import split_named_in
from cpc.errors import InputError

# A pipe with only these words and one path just decodes that file, so the file is read directly.
PLAIN_DECODING = {"cat", "flac", "sox", "sph2pipe", "ffmpeg", "wav", "-", "pipe:", "pipe:1"}
PLAIN_DECODING |= {"-c", "-d", "-s", "-cds", "-dc", "-f", "-t", "-p", "-i"}


def read_keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield where each line is, for messages, then its first word, and then the rest of it."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        words = line.strip().split(maxsplit=1)
        if words:
            rest = words[1] if len(words) > 1 else ""
            yield f"{path}, line {number}", words[0], rest


def read_folders(source: Path, script_files: Sequence[str]) -> list[Item]:
    """Return the utterances of each wav.scp. If there are several, their folders name splits."""
    items: dict[str, Item] = {}
    for name in script_files:
        split = split_named_in(name.rpartition("/")[0]) if len(script_files) > 1 else None
        for item in _read_folder((source / name).parent):
            items.setdefault(item.name, item).learn({"split": split}, source / name)
    if not items:
        raise InputError(f"{source / script_files[0]} names no recording; fill it in.")
    return sorted(items.values(), key=lambda item: item.name)


def _read_folder(folder: Path) -> list[Item]:
    items = _read_recordings(folder)
    if (folder / "segments").exists():
        items = _read_segments(folder / "segments", items)
    for file, role in {"utt2spk": "speaker", "text": "text"}.items():
        if not (folder / file).exists():
            continue
        for where, name, value in read_keyed_lines(folder / file):
            if name in items:
                items[name].learn({role: value or None}, where)
    return list(items.values())


def _read_recordings(folder: Path) -> dict[str, Item]:
    recordings: dict[str, Item] = {}
    for where, name, entry in read_keyed_lines(folder / "wav.scp"):
        recording = Item(name, file=_audio_file(entry, folder, where))
        if recordings.setdefault(name, recording) != recording:
            raise InputError(f"{where}: {name} has another file above; keep one line.")
    return recordings


def _read_segments(path: Path, recordings: dict[str, Item]) -> dict[str, Item]:
    segments = {}
    for where, name, rest in read_keyed_lines(path):
        recording, start, end = [*rest.split(), "", "", ""][:3]  # A missing field is refused below.
        if recording not in recordings:
            raise InputError(f"{where}: wav.scp has no recording {recording!r}; add it.")
        times = parse_times(start, end, where)
        segments[name] = replace(recordings[recording], name=name, times=times)
    return segments


def _audio_file(entry: str, folder: Path, where: str) -> str:
    """Return the absolute path of the file that an entry of wav.scp names or decodes."""
    if entry.endswith("|"):
        program, *words = entry.removesuffix("|").split() or [""]
        paths = [word.strip("'\"") for word in words if word not in PLAIN_DECODING]
        if Path(program).name not in PLAIN_DECODING or len(paths) != 1:
            raise InputError(
                f"{where} is a command, which cpc never runs; write its audio to a file, and give "
                "that file's path."
            )
        entry = paths[0]
    # A relative path starts at the recipe's folder, which lies somewhere above the data.
    folder = folder.absolute()
    places = [base / entry for base in (folder, *folder.parents, Path.cwd())]
    return str(next((place for place in places if place.is_file()), places[0]))
