"""The pictures of learned features that the page shows, with one kind for each modality."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from cpc.errors import InputError
from cpc.report import neighbours, speakers
from cpc.report.run import Run
from cpc.report.study import Study

MOST_VARIANTS = 9  # Only this many are illustrated, because each one runs its network.


@dataclass(frozen=True, kw_only=True)
class Illustration[Picture]:
    """One way to show what a network has learned.

    Attributes:
        name: What one picture is called in a message.
        heading: The heading of its section of the page.
        caption: What the pictures show, and what good features look like in them.
        alt_text: A short description for screen readers.
        compute: Makes the picture of a run, given `--data` and `--trust`. It raises `InputError`
            if it cannot.
        draw: Draws the pictures side by side, given by the labels of their variants.
    """

    name: str
    heading: str
    caption: str
    alt_text: str
    compute: Callable[[Run, Path | None, Sequence[str]], Picture]
    draw: Callable[[dict[str, Picture]], Figure]


# The keys are the names of modalities. One that is not here has no illustration.
ILLUSTRATIONS: dict[str, Illustration[Any]] = {
    "audio": Illustration(
        name="speaker map",
        heading="Contexts by speaker",
        caption=(
            "Each dot is the mean context c of one second of a test recording, projected to two "
            f"dimensions by t-SNE. Each colour is one of up to {speakers.SPEAKERS} speakers. If "
            "the colours form separate clusters, the features distinguish speakers. The axes have "
            "no unit, and the distances between clusters mean little."
        ),
        alt_text="A t-SNE map of contexts, coloured by speaker",
        compute=speakers.map_speakers,
        draw=speakers.draw_maps,
    ),
    "images": Illustration(
        name="patches",
        heading="Patches and their nearest neighbours",
        caption=(
            "Each row starts with a query patch. The patches beside it are the most similar ones "
            "in other images, by the cosine of their centred latents z. With good features they "
            "show the same kind of thing as the query, and not only the same colour. The images "
            "are from the test split, if the data has one."
        ),
        alt_text="Patches beside their nearest neighbours",
        compute=neighbours.find_similar_patches,
        draw=neighbours.draw_galleries,
    ),
}


class Illustrated(NamedTuple):
    """An illustration of the variants of one modality.

    Attributes:
        illustration: The kind of picture.
        figure: A panel for each variant, or None if no picture could be made.
        notes: The reason for each picture that is missing.
    """

    illustration: Illustration[Any]
    figure: Figure | None
    notes: list[str]


def illustrate(study: Study, data: Path | None, trust: Sequence[str]) -> list[Illustrated]:
    """Illustrate the first run of each variant, for each modality in the study that can be."""
    trained = [variant for variant in study.variants if variant.runs]
    illustrated = []
    for modality, illustration in ILLUSTRATIONS.items():
        variants = [variant for variant in trained if variant.runs[0].modality == modality]
        if not variants:
            continue
        pictures = {}
        notes = []
        for variant in variants[:MOST_VARIANTS]:
            try:
                pictures[variant.label] = illustration.compute(variant.runs[0], data, trust)
            except (InputError, OSError) as error:
                notes.append(f"No {illustration.name} for {variant.label}: {error}")
        if len(variants) > MOST_VARIANTS:
            notes.append(f"Only the first {MOST_VARIANTS} of {len(variants)} variants are shown.")
        figure = illustration.draw(pictures) if pictures else None
        illustrated.append(Illustrated(illustration, figure, notes))
    return illustrated
