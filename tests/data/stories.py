"""Small books and labelled sentences, of made-up words."""

import textwrap

import numpy as np

WORDS = [a + b + c for a in "bdgklmnprst" for b in "aeiou" for c in ("la", "mo", "ren")]


def write_books(folder, books=4, sentences=150):
    """Each sentence takes up the last word of the one before."""
    folder.mkdir(parents=True)
    for book in range(books):
        rng = np.random.default_rng(book)
        links = rng.choice(WORDS[:30], sentences + 1)
        lines = [
            f"The {links[n]} {rng.choice(WORDS[30:])} to {links[n + 1]}s." for n in range(sentences)
        ]
        paragraphs = (" ".join(lines[first : first + 10]) for first in range(0, sentences, 10))
        text = "\n\n".join(textwrap.fill(paragraph, 37) for paragraph in paragraphs)
        (folder / f"book{book}.txt").write_text(text)


def labelled(count=60):
    """Sentences, and a class that their first word gives away."""
    rng = np.random.default_rng(0)
    return [
        (f"{WORDS[n % 2]} {' '.join(rng.choice(WORDS[2:], 2))}", "ab"[n % 2]) for n in range(count)
    ]


def write_sets(folder):
    folder.mkdir()
    for suffix, label in ("neg", "a"), ("pos", "b"):
        lines = [text for text, given in labelled() if given == label]
        (folder / f"rt-polarity.{suffix}").write_bytes(
            "\n".join([*lines, "", "é\x85 x"]).encode("latin-1")
        )
    for suffix, pairs in ("train", labelled()[:50]), ("test", labelled()[50:]):
        (folder / f"TREC.{suffix}").write_text("\n".join(f"{c}:x {text}" for text, c in pairs))
