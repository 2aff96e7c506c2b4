"""Text as shards hold it: passages of a book's consecutive sentences."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers, Shards
from cpc.subwords import PAD

# These are the extensions of a passage's two members.
TEXT = "txt"
TOKENS = "tokens"
# A passage has at most this many sentences, so that validation can take less than whole books.
MAX_SENTENCES = 512
# A book needs this many sentences for the next one to be picked from among 64.
MIN_BOOK_SENTENCES = 128


def encode(sentences: Sequence[str], tokens: Sequence[list[int]]) -> dict[str, bytes]:
    """Return a passage's members: a sentence a line, and their subwords with PAD after each."""
    flat = np.array([token for sentence in tokens for token in (*sentence, PAD)], "<u2")
    return {TEXT: "\n".join(sentences).encode(), TOKENS: flat.tobytes()}


def held_out_books(shards: Shards) -> dict[str, list[Integers]]:
    """Return the passages of each long book of dev and of test, or nothing unless both have one."""
    books = {split: _long_books(shards, split) for split in ("dev", "test")}
    return books if all(books.values()) else {}


def read_text(shards: Shards, item: int) -> list[str]:
    """Read the sentences of one passage."""
    return shards.read(item, TEXT).decode().split("\n")


def read_window(shards: Shards, item: int, start: int, window: NDArray[np.int64]) -> None:
    """Fill `window` [sentences, tokens] with a passage's subwords, from sentence `start` on.

    Long sentences are truncated. The window must hold PAD, which stays after the passage's end.
    """
    flat = np.frombuffer(shards.read(item, TOKENS), "<u2")
    # Each sentence lies between two edges, which are the positions of PAD.
    edges = np.append(-1, np.flatnonzero(flat == PAD))[start : start + len(window) + 1]
    positions = edges[:-1, None] + 1 + np.arange(window.shape[1])
    # Positions past a sentence's end read the PAD that ends it.
    window[: len(positions)] = flat[np.minimum(positions, edges[1:, None])]


def _long_books(shards: Shards, split: str) -> list[Integers]:
    items = shards.items(split)
    book_starts = 1 + np.flatnonzero(np.diff(shards.index["group"][items]))
    books = np.split(items, book_starts)
    return [book for book in books if shards.index["length"][book].sum() >= MIN_BOOK_SENTENCES]
