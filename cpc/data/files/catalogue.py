"""The catalogue of a data set's items, built from its folders, names, lists and tables."""

import os
import posixpath
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cpc.data.files.classes import require_one_spelling
from cpc.data.files.column_options import chosen_titles
from cpc.data.files.copies import find_mirrors
from cpc.data.files.items import Item, facts_of, parse_times
from cpc.data.files.names import Names, file_column, without_suffix
from cpc.data.files.options import wants_draw
from cpc.data.files.parsing import Row
from cpc.data.files.paths import compile_pattern, read_folders
from cpc.data.files.tables import NO_COLUMN, Table
from cpc.data.files.titles import SPLIT_WORDS, split_named_in
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError

TIMES = ("start", "end")
LIST_NAME = re.compile(
    rf"(?i)([^/]*/){{,2}}({'|'.join(SPLIT_WORDS)})_?(list|split|images|data|files)?\.(txt|[ct]sv)"
)


class _FileTable(NamedTuple):
    """A parsed table, with the column that names files and the index in which to find them."""

    table: Table
    name_column: int
    names: Names


class Catalogue:
    """The items of a data set, with all that its paths, lists and tables say about them.

    Call `read_paths`, then `read_tables`, and then `finish`. A *list* is a table that puts the
    files it names into a split. Nothing may contradict a split or a fold, but the classes and
    speakers in a table take precedence over those in paths.

    Attributes:
        items: The items under `options.source`.
        options: The parsed options of `add_catalogue_options`, and `source`.
        suffixes: The suffixes that the items' files may have.
        left_out: The reason for each file that is not used, by name.
        lists: The list of each split that has one.
        in_paths: For each role that paths give, the value in each item's path.
        tables_read: The resolved paths of the lists and tables that were read.
    """

    def __init__(self, items: list[Item], options: Namespace, suffixes: tuple[str, ...]) -> None:
        self.items = items
        self.options = options
        self.suffixes = suffixes
        self.left_out: dict[str, str] = {}
        lists = {split: getattr(options, f"{split}_list") for split in SPLITS}
        self.lists: dict[str, Path] = {split: path for split, path in lists.items() if path}
        self.in_paths: dict[str, list[str | None]] = {}
        self.tables_read: set[Path] = set()
        self._by_name = {item.name: item for item in items}
        self._titles = chosen_titles(options)
        self._roles_found = {"file"}
        self._segments: dict[tuple[str, tuple[float, float]], Item] = {}  # By recording and times.

    @cached_property
    def names(self) -> Names:
        """This index finds the items by the names that tables give them."""
        return Names(self._by_name, self.suffixes)

    def read_paths(self, folder_role: str | None, known: Iterable[re.Pattern[str]] = ()) -> None:
        """Leave out mirrored folders, and read the facts in the items' paths.

        Args:
            folder_role: What the first level of folders names: "label", "speaker", or nothing.
            known: Patterns of well-known data sets, each of which applies if most names fit it.
                The option --pattern replaces them.
        """
        self.left_out |= find_mirrors(self.options.source, self.items)
        self.items = [item for item in self.items if item.name not in self.left_out]
        self._by_name = {item.name: item for item in self.items}
        class_folders = read_folders(self.items)
        self.in_paths = {folder_role: class_folders} if folder_role else {}
        given = self.options.pattern
        patterns = [compile_pattern(given)] if given else known
        for pattern in patterns:
            matches = [
                pattern.search(without_suffix(item.name, self.suffixes)) for item in self.items
            ]
            fitting = sum(match is not None for match in matches)
            if given and not fitting:
                raise InputError(f"no name fits --pattern {given}; one is {self.items[0].name}.")
            if given or 2 * fitting > len(matches):
                roles = " and ".join(pattern.groupindex)
                print(f"The names of {fitting:,} of {len(matches):,} files give their {roles}")
                for role in pattern.groupindex:
                    self.in_paths[role] = [match[role] if match else None for match in matches]

    def read_tables(self, tables: Sequence[Path], other_files: Sequence[str]) -> None:
        """Read the user's lists and `tables` of labels, or else the data set's own.

        The data set's own are looked for among `other_files`, which are relative to the source.
        """
        opened: dict[Path, _FileTable] = {}
        if not self.lists and not any(item.split for item in self.items):
            found = _named_as_splits(tables)
            if not found:
                found, opened = self._find_lists(other_files)
            self.lists = self._accept_lists(found)
        split_of = {path.resolve(): split for split, path in self.lists.items()}
        for path in tables:
            self.read_labels(path, split=split_of.get(path.resolve()))
        label_tables = set(self.tables_read)
        for split, path in self.lists.items():
            was_read = path.resolve() in label_tables and split_of[path.resolve()] == split
            if not was_read:
                table = opened.get(path) or self._open(path, self.names, is_list=True)
                self._read_rows(table, split=split)
        if not tables:
            self._read_metadata(other_files)

    def read_labels(
        self, path: Path, *, split: str | None = None, names: Names | None = None
    ) -> None:
        """Add the facts in a table of labels to the items that it names.

        The items also join `split`, if it is given. With `names`, only those items are looked for.
        """
        table = self._open(path, names or self.names, is_list=False)
        self._read_rows(table, split=split, needs_labels=True)

    def finish(self) -> None:
        """Add what the paths say to the items, and replace cut recordings with their segments."""
        for role, title in self._titles.items():
            if role not in self._roles_found and title != NO_COLUMN:
                raise InputError(f"no table has the column {title!r}; correct --{role}_column.")
        speakers = {item.speaker for item in [*self.items, *self._segments.values()]}
        require_one_spelling(sorted(filter(None, speakers)), "speakers", self.options.source)
        self._apply_paths()
        self._insert_segments()

    def _apply_paths(self) -> None:
        """Give the items each role in `in_paths`, unless it is empty or a table contradicts it."""
        for role, values in list(self.in_paths.items()):
            pairs = list(zip(self.items, values, strict=True))
            is_contradicted = any(
                value and getattr(item, role) not in (None, value) for item, value in pairs
            )
            if is_contradicted or not any(values):
                del self.in_paths[role]
                continue
            for item, value in pairs:
                item.learn({role: value}, item.name)

    def _insert_segments(self) -> None:
        segments = []
        for (recording, (start, end)), facts in self._segments.items():
            segment = replace(facts, name=f"{recording}@{start}-{end}", times=(start, end))
            segment.inherit(self._by_name[recording])
            segments.append(segment)
        cut = {recording for recording, _ in self._segments}
        self.items = [item for item in self.items if item.name not in cut] + segments

    def _find_lists(
        self, other_files: Sequence[str]
    ) -> tuple[list[tuple[str, Path]], dict[Path, _FileTable]]:
        """Find lists such as meta/test.txt. Return each with its split, and their parsed tables."""
        found = []
        opened = {}
        for match in filter(None, map(LIST_NAME.fullmatch, other_files)):
            path = self.options.source / match[0]
            table = self._open_if_usable(path)
            if table:
                found.append((SPLIT_WORDS[match[2].lower()], path))
                opened[path] = table
        return found, opened

    def _accept_lists(self, found: list[tuple[str, Path]]) -> dict[str, Path]:
        """Return the lists to use, by split. None is used if the user asked for a drawn split."""
        by_split = dict(found)
        listed = ", ".join(str(path) for _, path in found)
        if by_split.keys() <= {"train"}:
            return {}
        if wants_draw(self.options):
            print(f"The split is drawn as you asked, and not taken from {listed}")
            return {}
        if len(by_split) < len(found):
            raise InputError(f"there are several splits in {listed}; choose with --test_list.")
        print(f"The split is from {listed}")
        return by_split

    def _read_metadata(self, other_files: Sequence[str]) -> None:
        """Read each metadata.csv that names the items, as those of Hugging Face's data sets do."""
        for name in other_files:
            if posixpath.basename(name) == "metadata.csv":
                table = self._open_if_usable(self.options.source / name)
                if table:
                    self._read_rows(table)

    def _open(self, path: Path, names: Names, *, is_list: bool) -> _FileTable:
        table = Table(path, self._titles)
        column = file_column(table, names, is_list=is_list)
        if column is None:
            raise InputError(f"{path} names none of the files; {advice_on_names(path)}.")
        return _FileTable(table, column, names)

    def _open_if_usable(self, path: Path) -> _FileTable | None:
        try:
            return self._open(path, self.names, is_list=True)
        except InputError:  # The user did not ask for it, and the summary says that it is unread.
            return None

    def _read_rows(
        self, opened: _FileTable, *, split: str | None = None, needs_labels: bool = False
    ) -> None:
        """Add the facts in each row, and `split`, to the item or segment that the row names."""
        table, name_column, names = opened
        columns = self._choose_columns(table, name_column, needs_labels=needs_labels)
        folders = self._folders_near(table.path)
        self.tables_read.add(table.path.resolve())
        unknown = []
        for row in table.rows:
            entry = row.cells[name_column]
            where = table.where(row)
            name = names.find(entry, where, folders)
            if name:
                item = self._by_name[name]
                if "start" in columns:
                    item = self._segment_of(item, row, columns, where)
                item.learn(facts_of(table, row, columns, self.options.split_codes), where)
                item.learn({"split": split}, where)
            elif table.has_header or row is not table.rows[0]:  # It may be an unknown header.
                unknown.append(entry)
        if len(table.columns) > 1:
            print(table.describe({"file": name_column} | columns))
        if unknown:
            print(f"{table.path}: {len(unknown):,} rows name no file, the first {unknown[0]!r}")

    def _segment_of(self, recording: Item, row: Row, columns: dict[str, int], where: str) -> Item:
        """Return the segment at the times in `row`, or the whole recording if they are blank."""
        start = row.cells[columns["start"]]
        end = row.cells[columns["end"]]
        if not start and not end:
            return recording
        key = recording.name, parse_times(start, end, where)
        return self._segments.setdefault(key, Item(recording.name))

    def _folders_near(self, table: Path) -> list[str]:
        """Return the folders to prefer for a table's names: its own, and that of its split."""
        folders = [os.path.relpath(table.parent, self.options.source)]
        split = None if self.lists else split_named_in(table.stem)
        if split:
            of_split = {item.folder for item in self.items if item.split == split}
            if of_split:
                folders.append(posixpath.commonpath(of_split))
        return [folder for folder in folders if folder and not folder.startswith(".")]

    def _choose_columns(
        self, table: Table, name_column: int, *, needs_labels: bool
    ) -> dict[str, int]:
        """Return the column of each role. A table of labels may have them under any title."""
        columns = table.columns_of(self.options.roles)
        if not all(role in columns for role in TIMES):  # One without the other cuts nothing.
            columns = {role: column for role, column in columns.items() if role not in TIMES}
        if needs_labels and "label" not in columns and self._titles.get("label") != NO_COLUMN:
            others = [column for column in table.titled(None) if column != name_column]
            classes = set(self.in_paths.get("label", ()))
            fitting = [column for column in others if set(table.cells(column)) <= classes]
            label = fitting[0] if len(fitting) == 1 else table.other_column("label", name_column)
            if label is not None:
                columns["label"] = label
            elif others or not columns:
                raise table.ambiguous("label")
        self._roles_found |= columns.keys()
        return columns


def advice_on_names(path: Path) -> str:
    """Say what to do about a list, table or alignment that names none of the files."""
    if path.with_name("wav.scp").exists():
        return f"its names are those of wav.scp, so give {path.parent} as the source"
    return "use their own names or paths"


def _named_as_splits(tables: Sequence[Path]) -> list[tuple[str, Path]]:
    """Pair tables such as train.csv and test.csv with their splits, if each has a different one."""
    by_split = {}
    for path in tables:
        split = split_named_in(path.stem)
        if split is None or split in by_split:
            return []
        by_split[split] = path
    return list(by_split.items()) if "train" in by_split and len(by_split) > 1 else []
