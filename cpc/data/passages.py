"""Text as shards hold it: passages of a book's consecutive sentences."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers, Shards
from cpc.subwords import PAD

TEXT, TOKENS = "txt", "tokens"
SENTENCES = 512  # The most in a passage. A few of these, and not whole books, can then be held out.
LONG = 128  # Sentences in a book, for the next one to be picked from among 64.


def encode(sentences: Sequence[str], tokens: Sequence[list[int]]) -> dict[str, bytes]:
    flat = np.array([token for sentence in tokens for token in (*sentence, PAD)], "<u2")
    return {TEXT: "\n".join(sentences).encode(), TOKENS: flat.tobytes()}


def held_out_books(shards: Shards) -> dict[str, list[Integers]]:
    """The passages of each LONG book of dev and test. Empty unless both have such a book."""
    books = {split: _long_books(shards, split) for split in ("dev", "test")}
    return books if all(books.values()) else {}


def _long_books(shards: Shards, split: str) -> list[Integers]:
    items = shards.items(split)
    books = np.split(items, 1 + np.flatnonzero(np.diff(shards.index["group"][items])))
    return [each for each in books if shards.index["length"][each].sum() >= LONG]


def read_text(shards: Shards, item: int) -> list[str]:
    return shards.read(item, TEXT).decode().split("\n")


def read_window(shards: Shards, item: int, start: int, window: NDArray[np.int64]) -> None:
    """Fill `window` [sentences, tokens], which holds PAD, from sentence `start` on."""
    flat = np.frombuffer(shards.read(item, TOKENS), "<u2")
    edges = np.append(-1, np.flatnonzero(flat == PAD))[start : start + len(window) + 1]
    places = edges[:-1, None] + 1 + np.arange(window.shape[1])
    window[: len(places)] = flat[np.minimum(places, edges[1:, None])]
