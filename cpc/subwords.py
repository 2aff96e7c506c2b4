"""The tokeniser: SentencePiece's, held as the bytes of its model, which run no code."""

import io
import re
from collections.abc import Iterable
from functools import lru_cache

import sentencepiece

from cpc.errors import InputError

PAD = 0
MAX_VOCABULARY = 2**16
_MARKS = re.compile(r"([!-/:-@\[-^{-~])")
_PLAIN = str.maketrans("‘’`_", "''' ", '"“”„«»')  # noqa: RUF001


def train(sentences: Iterable[str], vocabulary: int) -> bytes:
    """Lower-case byte-pair pieces. A character that it never saw is spelt in bytes."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=map(_spaced, sentences),
        model_writer=(model := io.BytesIO()),
        model_type="bpe",
        vocab_size=vocabulary,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="nmt_nfkc_cf",
        pad_id=PAD,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()


def encode(model: bytes, sentences: Iterable[str]) -> list[list[int]]:
    return list(_processor(model).encode(list(map(_spaced, sentences))))


def size(model: bytes) -> int:
    return int(_processor(model).get_piece_size())


@lru_cache(maxsize=4)
def _processor(model: bytes) -> sentencepiece.SentencePieceProcessor:
    if not model:
        raise InputError("this encoder has no tokeniser yet; load it from a run of `cpc fit`.")
    return sentencepiece.SentencePieceProcessor(model_proto=model)


def _spaced(sentence: str) -> str:
    """So that text reads the same whether or not someone has set its punctuation apart."""
    return _MARKS.sub(r" \1 ", sentence.translate(_PLAIN).replace(" n't", "n't"))
