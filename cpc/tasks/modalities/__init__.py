"""The kinds of data that cpc works on, and all that differs between them.

To add one, derive a class from `Modality` and put an instance in `MODALITIES`.
"""

from cpc.models import Encoder
from cpc.tasks.modalities.audio import Audio
from cpc.tasks.modalities.images import Images
from cpc.tasks.modalities.interface import Modality
from cpc.tasks.modalities.reader import FileReader, Piece, WholeFileReader
from cpc.tasks.modalities.text import Text

MODALITIES: dict[str, Modality] = {"audio": Audio(), "images": Images(), "text": Text()}
"""The modalities, by the names that manifests, checkpoints and decoders give."""


def find_modality(name: str | None, encoder: Encoder) -> Modality:
    """Return the modality called `name`, or with no name, the one that `encoder` is made for.

    Data of any other kind gets a plain `Modality`, which can train but reads no files.
    """
    if name is not None:
        return MODALITIES.get(name, Modality())
    for modality in MODALITIES.values():
        if modality.encoder_type and isinstance(encoder, modality.encoder_type):
            return modality
    return Modality()


__all__ = ["MODALITIES", "FileReader", "Modality", "Piece", "WholeFileReader", "find_modality"]
