"""The SentencePiece tokeniser. It is held as the bytes of its model, which can run no code."""

import io
import re
from collections.abc import Iterable
from functools import lru_cache

import sentencepiece

from cpc.errors import InputError

PAD = 0  # The token that fills the end of a short sentence.
MAX_VOCABULARY = 2**16
_PUNCTUATION = re.compile(r"([!-/:-@\[-^{-~])")  # All of ASCII's but the underscore and backtick.
# Single quotes become apostrophes, underscores become spaces, and double quotes are dropped.
_PLAIN_QUOTES = str.maketrans("‘’`_", "''' ", '"“”„«»')  # noqa: RUF001


def train(sentences: Iterable[str], vocabulary: int) -> bytes:
    """Learn at most `vocabulary` lower-case subwords by byte-pair encoding, and return the model.

    The model spells a character that it never saw in bytes.
    """
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=map(_normalised, sentences),
        model_writer=model,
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
    """Return the tokens of each of `sentences`, under a `model` from `train`."""
    return list(_processor(model).encode(list(map(_normalised, sentences))))


def size(model: bytes) -> int:
    """Return the number of distinct tokens in `model`, padding included."""
    return int(_processor(model).get_piece_size())


@lru_cache(maxsize=4)
def _processor(model: bytes) -> sentencepiece.SentencePieceProcessor:
    if not model:
        raise InputError("this encoder has no tokeniser yet; load it from a run of `cpc fit`.")
    return sentencepiece.SentencePieceProcessor(model_proto=model)


def _normalised(sentence: str) -> str:
    """Put spaces around punctuation, so that raw and pre-tokenised text give the same tokens."""
    plain = sentence.translate(_PLAIN_QUOTES).replace(" n't", "n't")
    return _PUNCTUATION.sub(r" \1 ", plain)
