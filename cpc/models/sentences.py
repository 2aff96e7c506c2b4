"""The paper's encoder of sentences."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc import subwords
from cpc.errors import InputError, require_positive
from cpc.models.interfaces import Encoder
from cpc.subwords import PAD

MAX_TOKENS = 8192  # Of one sentence: some fifteen pages.
ROUND_TO = 256  # oneDNN prepares a kernel for each new shape.


class SentenceEncoder(Encoder):
    """Maps tokens [B, S, L], padded with 0, to z [B, S, Dz]: a convolution, a ReLU and the mean.

    Its tokeniser is part of its state, and so of a checkpoint.

    Args:
        vocabulary: Room for this many subwords.
        embedding: The width of each.
        dim: The width of z.
        kernel: Neighbouring subwords that the convolution sees.
        normalise: Give every embedding one length, so that no word can be silenced, and every z
            a mean of 0 and a variance of 1.
        embedding_rate: The embeddings learn this many times as fast as the other weights.
        dropout: In training, the chance that a subword is hidden.

    Example:
        ```python
        import torch
        from cpc.models import SentenceEncoder

        encoder = SentenceEncoder(vocabulary=1000, embedding=32, dim=64)
        z = encoder(torch.randint(1, 1000, (2, 16, 20)))  # [2, 16, 64]
        ```
    """

    hop = 1
    time_axis = 1

    def __init__(
        self,
        *,
        vocabulary: int = 8000,
        embedding: int = 620,
        dim: int = 2400,
        kernel: int = 3,
        normalise: bool = False,
        embedding_rate: float = 1.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(dim=dim)
        require_positive(vocabulary=vocabulary, embedding=embedding, kernel=kernel)
        require_positive(embedding_rate=embedding_rate)
        if not 0 <= dropout < 1:
            raise InputError(f"dropout={dropout} must be from 0 to under 1; change it.")
        self.kernel = kernel
        self.dropout = dropout
        self.tokeniser = b""
        self.embeddings = nn.Embedding(vocabulary, embedding, padding_idx=PAD)
        self.embeddings.weight.data /= embedding_rate  # Adam's steps are as long at any scale.
        self.normalise = normalise
        self.embedding_rate = embedding_rate
        self.convolution = nn.Linear(kernel * embedding, dim)

    def adopt(self, tokeniser: bytes) -> None:
        """Keep `tokeniser`, the bytes of a SentencePiece model, as part of the state."""
        size = subwords.size(tokeniser)
        if size > self.embeddings.num_embeddings:
            raise InputError(
                f"the shards have {size} subwords; set --model.encoder.vocabulary {size}."
            )
        self.tokeniser = tokeniser

    def tokenise(self, sentences: Sequence[str]) -> Tensor:
        """Return the padded subwords [sentences, L] of `sentences`, on the encoder's device."""
        if isinstance(sentences, str):
            raise InputError("that is a single string; pass a list of sentences.")
        rows = [row[:MAX_TOKENS] for row in subwords.encode(self.tokeniser, sentences)]
        tokens = np.full((len(rows), max([1, *map(len, rows)])), PAD)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return torch.from_numpy(tokens).to(self.embeddings.weight.device)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map subwords [B, S, L] to z [B, S, Dz]."""
        sentences = inputs.flatten(0, 1)
        count, length = sentences.shape
        is_real = sentences != PAD
        padded = F.pad(sentences, (self.kernel // 2, (self.kernel - 1) // 2), value=PAD)
        windows = padded.unfold(1, self.kernel, 1).flatten(0, 1)
        shares = (is_real / is_real.sum(dim=1, keepdim=True).clamp(min=1)).flatten()
        owners = torch.arange(count, device=inputs.device).repeat_interleave(length)
        if inputs.is_cpu:  # Half is padding. A GPU does that work, to keep its shapes fixed.
            kept = math.ceil(int(is_real.sum()) / ROUND_TO) * ROUND_TO
            chosen = (~is_real).flatten().argsort(stable=True)[:kept]
            windows = windows[chosen]
            shares = shares[chosen]
            owners = owners[chosen]
        embedded = self.embeddings(windows) * self.embedding_rate
        embedded = F.rms_norm(embedded, embedded.shape[2:]) if self.normalise else embedded
        # Summed in full precision: bfloat16 would lose the end of a long sentence.
        weighted = (
            self.convolution(embedded.flatten(1)).relu_() * shares.to(embedded.dtype)[:, None]
        )
        z: Tensor = weighted.new_zeros(count, self.dim).index_add_(0, owners, weighted)
        z = F.layer_norm(z, [self.dim]) if self.normalise else z
        return z.view(*inputs.shape[:2], self.dim)

    def check(self, inputs: Tensor) -> None:
        """Refuse anything but integers [B, S, L]."""
        if inputs.ndim != 3 or inputs.is_floating_point():
            raise InputError(
                f"the input is {inputs.dtype} {list(inputs.shape)}; pass [batch, sentences, "
                "tokens], as in model.encoder.tokenise(sentences)[None]."
            )

    def noise_dim(self, inputs: Tensor) -> int:
        """Ask for one random number for each subword, if there is dropout."""
        return inputs[0].numel() if self.dropout else 0

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Hide random subwords from both the targets and the context."""
        if self.dropout:
            inputs = inputs.where(torch.special.ndtr(noise).view_as(inputs) >= self.dropout, PAD)
        return super().training_views(inputs, noise)

    def get_extra_state(self) -> Tensor:
        """Return the tokeniser as a tensor of bytes, which any checkpoint can hold."""
        return torch.from_numpy(np.frombuffer(self.tokeniser, np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the tokeniser from a checkpoint."""
        self.tokeniser = state.cpu().numpy().tobytes()
