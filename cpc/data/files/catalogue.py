"""One catalogue of a data set's items, from its folders, names, lists and tables."""

import os
import posixpath
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cpc.data.files.classes import require_one_spelling
from cpc.data.files.column_options import chosen_titles
from cpc.data.files.copies import find_mirrors
from cpc.data.files.items import Item, facts_of, parse_times
from cpc.data.files.layout import compile_pattern, read_folders
from cpc.data.files.names import Names, file_column
from cpc.data.files.options import wants_draw
from cpc.data.files.tables import NO_COLUMN, Table
from cpc.data.files.titles import SPLIT_WORDS, split_named_in
from cpc.data.shards.manifest import SPLITS
from cpc.errors import InputError

TIMES = ("start", "end")
LIST_NAME = re.compile(
    rf"(?i)([^/]*/){{,2}}({'|'.join(SPLIT_WORDS)})_?(list|split|images|data|files)?\.(txt|[ct]sv)"
)


class Catalogue:
    """The `items` under `options.source`, whose files end in `suffixes`.

    Read the paths, then the tables, and then call `finish`. Nothing may contradict a split or a
    fold. The classes and speakers in paths yield to those of a table.
    """

    def __init__(self, items: list[Item], options: Namespace, suffixes: tuple[str, ...]) -> None:
        self.items, self.options, self.suffixes = items, options, suffixes
        self.left_out: dict[str, str] = {}  # The reason for each.
        self.lists = {s: path for s in SPLITS if (path := getattr(options, f"{s}_list"))}
        self.in_paths: dict[str, list[str | None]] = {}  # For a role, what each item's path says.
        self.tables_read: set[Path] = set()
        self._by_name = {item.name: item for item in items}
        self._titles, self._roles_found = chosen_titles(options), {"file"}
        self._segments: dict[tuple[str, tuple[float, float]], Item] = {}

    @cached_property
    def names(self) -> Names:
        return Names(self._by_name, self.suffixes)

    def read_paths(self, folder_role: str | None, known: Iterable[re.Pattern[str]] = ()) -> None:
        """The first folder level has `folder_role`, unless most names fit a `known` pattern."""
        self.left_out |= find_mirrors(self.options.source, self.items)
        self.items = [item for item in self.items if item.name not in self.left_out]
        self._by_name = {item.name: item for item in self.items}
        folders, given = read_folders(self.items), self.options.pattern
        self.in_paths = {folder_role: folders} if folder_role else {}
        for pattern in [compile_pattern(given)] if given else known:
            matches = [pattern.search(self.stem(item)) for item in self.items]
            fitting = sum(map(bool, matches))
            if given and not fitting:
                raise InputError(f"no name fits --pattern {given}; one is {self.items[0].name}.")
            if given or 2 * fitting > len(matches):
                roles = " and ".join(pattern.groupindex)
                print(f"The names of {fitting:,} of {len(matches):,} files give their {roles}")
                for role in pattern.groupindex:
                    self.in_paths[role] = [match and match[role] for match in matches]

    def stem(self, item: Item) -> str:
        return (
            item.name.rpartition(".")[0] if item.name.lower().endswith(self.suffixes) else item.name
        )

    def read_tables(self, tables: Sequence[Path], other_files: Sequence[str]) -> None:
        """Read the lists and `tables` of labels, or else the data set's own in `other_files`."""
        named = {split_named_in(path.stem): path for path in tables}
        if not self.lists and not any(item.split for item in self.items):
            is_split = "train" in named and None not in named and len(named) == len(tables) > 1
            found = list(named.items()) if is_split else self._find_lists(other_files)
            self.lists = self._accept_lists(found)
        splits = {path.resolve(): split for split, path in self.lists.items()}
        for path in tables:
            self.read_table(path, split=splits.get(path.resolve()), needs_labels=True)
        labelled = set(self.tables_read)
        for split, path in self.lists.items():
            if path.resolve() not in labelled or splits[path.resolve()] != split:
                self.read_table(path, split=split)
        for name in [] if tables else other_files:
            path = self.options.source / name
            if path.name == "metadata.csv" and self._names_files(path):  # As Hugging Face's do.
                self.read_table(path)

    def read_table(
        self,
        path: Path,
        *,
        split: str | None = None,
        needs_labels: bool = False,
        names: Names | None = None,
    ) -> None:
        """Add a table's facts to the items that it names. As a list, it also gives them `split`."""
        table, names = Table(path, self._titles), names or self.names
        if (files := file_column(table, names, is_list=not needs_labels)) is None:
            raise InputError(f"{path} names none of the files; {advice_on_names(path)}.")
        columns, unknown = self._columns(table, files, needs_labels=needs_labels), []
        folders = self._folders_near(path)
        self.tables_read.add(path.resolve())
        for row in table.rows:
            entry, where = row.cells[files], table.where(row)
            if name := names.find(entry, where, folders):
                item = self._by_name[name]
                if "start" in columns and any(row.cells[columns[role]] for role in TIMES):
                    times = parse_times(
                        row.cells[columns["start"]], row.cells[columns["end"]], where
                    )
                    item = self._segments.setdefault((name, times), Item(name))
                item.learn(facts_of(table, row, columns, self.options.split_codes), where)
                item.learn({"split": split}, where)
            elif table.has_header or row is not table.rows[0]:  # It may be an unknown header.
                unknown.append(entry)
        if len(table.columns) > 1:
            print(table.describe({"file": files} | columns))
        if unknown:
            print(f"{path}: {len(unknown):,} rows name no file, the first {unknown[0]!r}")

    def finish(self) -> None:
        """Add what the paths say, and put each recording's segments in its place."""
        for role, title in self._titles.items():
            if role not in self._roles_found and title != NO_COLUMN:
                raise InputError(f"no table has the column {title!r}; correct --{role}_column.")
        speakers = {item.speaker for item in [*self.items, *self._segments.values()]}
        require_one_spelling(sorted(filter(None, speakers)), "speakers", self.options.source)
        for role, values in list(self.in_paths.items()):
            pairs = list(zip(self.items, values, strict=True))
            differs = any(v and getattr(item, role) not in (None, v) for item, v in pairs)
            if differs or not any(values):
                del self.in_paths[role]
                continue
            for item, value in pairs:
                item.learn({role: value}, item.name)
        segments = []
        for (name, (start, end)), own in self._segments.items():
            segment = replace(own, name=f"{name}@{start}-{end}", times=(start, end))
            segment.inherit(self._by_name[name])
            segments.append(segment)
        cut = {name for name, _ in self._segments}
        self.items = [item for item in self.items if item.name not in cut] + segments

    def _find_lists(self, other_files: Sequence[str]) -> list[tuple[Any, Path]]:
        """Lists such as meta/test.txt, each with its split."""
        return [
            (SPLIT_WORDS[match[2].lower()], path)
            for match in filter(None, map(LIST_NAME.fullmatch, other_files))
            if self._names_files(path := self.options.source / match[0])
        ]

    def _accept_lists(self, found: list[tuple[Any, Path]]) -> dict[str, Path]:
        """Take them for the split, unless the options ask for one of our own drawing."""
        listed = ", ".join(str(path) for _, path in found)
        if dict(found).keys() <= {"train"}:
            return {}
        if wants_draw(self.options):
            print(f"The split is drawn as you asked, and not taken from {listed}")
            return {}
        if len(dict(found)) < len(found):
            raise InputError(f"there are several splits in {listed}; choose with --test_list.")
        print(f"The split is from {listed}")
        return dict(found)

    def _names_files(self, path: Path) -> bool:
        with suppress(InputError):  # The summary names a table that was not read.
            return file_column(Table(path, self._titles), self.names, is_list=True) is not None
        return False

    def _folders_near(self, table: Path) -> list[str]:
        """Where a table's names are looked for first: beside it, and in the split of its name."""
        split = None if self.lists else split_named_in(table.stem)
        of_split = {
            posixpath.dirname(item.name) for item in self.items if split and item.split == split
        }
        beside = os.path.relpath(table.parent, self.options.source)
        folders = [beside, posixpath.commonpath(of_split) if of_split else ""]
        return [folder for folder in folders if folder and not folder.startswith(".")]

    def _columns(self, table: Table, files: int, *, needs_labels: bool) -> dict[str, int]:
        columns = table.columns_of(self.options.roles)
        if not columns.keys() >= {*TIMES}:  # One without the other cuts nothing.
            columns = {role: column for role, column in columns.items() if role not in TIMES}
        if needs_labels and "label" not in columns and self._titles.get("label") != NO_COLUMN:
            others = [column for column in table.titled(None) if column != files]
            classes = set(self.in_paths.get("label", ()))
            fitting = [column for column in others if set(table.cells(column)) <= classes]
            label = fitting[0] if len(fitting) == 1 else table.other_column("label", files)
            if label is not None:
                columns["label"] = label
            elif others or not columns:
                raise table.ambiguous("label")
        self._roles_found |= columns.keys()
        return columns


def advice_on_names(path: Path) -> str:
    """What to do about a list, table or alignment that names no file."""
    if path.with_name("wav.scp").exists():
        return f"its names are those of wav.scp, so give {path.parent} as the source"
    return "use their own names or paths"
