"""The CPC loss: predict future latents from contexts, through one log-bilinear head a step."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc import ranks
from cpc.bounds import Rows
from cpc.contrast.baseline import BaselineNetwork
from cpc.contrast.gather import gather_pool
from cpc.contrast.losses import make_loss
from cpc.contrast.negatives import Candidates, Negatives, choose_candidates, sequences_per_pool
from cpc.contrast.scoring import score
from cpc.contrast.shifts import has_past, shift_each, shifted_views
from cpc.errors import InputError, require_positive
from cpc.positions import DIRECTIONS, PADDING, require_directions


class ObjectiveOutput(NamedTuple):
    """The loss of a batch, and its metrics for each of the K steps ahead.

    Attributes:
        loss: The scalar to minimise. It alone has a gradient.
        step_loss: The mean loss of each step's predictions, [K].
        step_accuracy: The share of positives that beat all their negatives, [K].
        step_predictions: How many predictions were made, [K].
    """

    loss: Tensor
    step_loss: Tensor
    step_accuracy: Tensor
    step_predictions: Tensor


class Objective(nn.Module):
    """The contrastive loss of CPC, with the heads W_k that predict each step ahead.

    The loss is minus a bound on mutual information, averaged over the predictions of each step
    and then over the steps.

    Args:
        latent_dim: Dz, the width of the latents.
        context_dim: Dc, the width of the contexts.
        loss: The bound to maximise: infonce, i_alpha, nwj, or another name in `LOSSES`.
        alpha: I_alpha's weight on the batch's mean, against the learned baseline. Default 0.5.
        steps: How many positions ahead to predict, along axis 1.
        skip: How many of the nearest positions to skip first, as where patches overlap.
        directions: On a grid, 2 or 4 also predict rightwards, then upwards and leftwards. The
            context c then consists of that many equal parts.
        target_dim: Predict a learned projection of z to this width, of unit length.
        temperature: Divides the scores, which with a wide c and z would move by nats in a step.
        identity: The heads start at this multiple of the identity, and so expect more of the same.
        negatives: Where negatives come from.
        num_negatives: Draw this many for each prediction. None takes all.
        pool_size: Split the batch into pools of this many sequences, which share negatives.
        gather: Take the batch to be that of all ranks together. Every rank must make each call.

    Example:
        ```python
        import torch
        from cpc.contrast import Objective

        objective = Objective(latent_dim=64, context_dim=128, steps=12)
        c = torch.randn(8, 100, 128)
        z = torch.randn(8, 100, 64)
        objective(c, z).loss.backward()
        ```
    """

    def __init__(
        self,
        latent_dim: int,
        context_dim: int,
        *,
        loss: str = "infonce",
        alpha: float | None = None,
        steps: int = 12,
        skip: int = 0,
        directions: int = 1,
        target_dim: int | None = None,
        temperature: float = 1.0,
        identity: float = 0.0,
        negatives: Negatives = "batch",
        num_negatives: int | None = None,
        pool_size: int | None = None,
        gather: bool = False,
    ) -> None:
        super().__init__()
        require_positive(steps=steps, num_negatives=num_negatives, pool_size=pool_size)
        require_positive(target_dim=target_dim, temperature=temperature)
        require_directions(directions)
        if context_dim % directions:
            raise InputError(
                f"directions={directions} does not divide Dc={context_dim}; change one."
            )
        if negatives not in get_args(Negatives):
            choices = ", ".join(get_args(Negatives))
            raise InputError(f"{negatives!r} is unknown; choose from {choices}.")
        if skip < 0:
            raise InputError(f"skip={skip} is negative; use 0 or more.")
        self.loss = loss
        self.criterion = make_loss(loss, alpha)
        self.cap = self.criterion.score_cap
        self.negatives = negatives
        self.num_negatives = num_negatives
        self.pool_size = pool_size
        self.gather = gather
        self.steps = range(skip + 1, skip + steps + 1)
        self.directions = DIRECTIONS[:directions]
        self.latent_dim = latent_dim
        self.temperature = temperature
        self.projection = nn.Linear(latent_dim, target_dim) if target_dim else None
        # By default all scores start at zero, because NWJ never recovers from large ones.
        first_head = identity * torch.eye(context_dim, target_dim or latent_dim)
        self.heads = nn.Parameter(first_head.repeat(steps, 1, 1))
        self.baseline = None
        if self.criterion.needs_baseline:
            self.baseline = BaselineNetwork(context_dim, steps, directions)

    def forward(
        self, c: Tensor, z: Tensor, segment: Tensor | None = None, *, compiled: bool = False
    ) -> ObjectiveOutput:
        """Predict the future of `z` from `c`, and contrast each prediction with negatives.

        Args:
            c: The contexts, [B, *S, Dc].
            z: The latents, [B, *S, Dz].
            segment: Numbers the sequences along axis 1, [B, *S]. No prediction crosses a change
                in it, and PADDING marks positions that are neither contexts nor candidates.
            compiled: Score with compiled or fused kernels.
        """
        self._require_shapes(c, z)
        if segment is None:
            segment = z.new_zeros(z.shape[:-1], dtype=torch.int32)
        is_real = segment != PADDING
        c = c.where(is_real[..., None], 0)
        z = self.targets(z.where(is_real[..., None], 0))
        ranks_per_pool = self.pool(len(z)) // len(z)
        if ranks_per_pool > 1:
            z = gather_pool(z, ranks_per_pool)
            is_real = gather_pool(is_real, ranks_per_pool)
        candidates = self.candidates(is_real.flatten(1), borrowed=len(z) - len(c))
        shifts, is_counted = self._predictions(segment, candidates)

        c = c.flatten(0, -2)
        z = z.flatten(0, -2)
        queries, keys = self._queries_and_keys(c, z, shifts, candidates)
        log_baseline = None
        if self.baseline is not None:
            log_baseline = shift_each(self.baseline(c).flip(1).flatten(1), shifts)
        with torch.autocast(z.device.type, enabled=False):
            scores = score(queries, keys, candidates, cap=self.cap, compiled=compiled)
            positive = scores.positive.flatten(1).where(is_counted, 0)
            log_negatives = scores.log_negatives.flatten(1).where(is_counted, 0)
            best_negative = scores.best_negative.flatten(1).where(is_counted, 0)
            count = candidates.num_negatives.flatten().clamp(min=1).to(positive.dtype)
            nats = self.criterion.bound(Rows(positive, log_negatives, count), log_baseline)
            return self._average(-nats.where(is_counted, 0), positive > best_negative, is_counted)

    def targets(self, z: Tensor) -> Tensor:
        """Turn latents `z` [..., Dz] into what the heads predict."""
        if self.projection is not None:
            z = self.projection(z)
            z = F.normalize(z.to(self.heads.dtype), dim=-1, eps=1e-4).to(z.dtype)
        return z if self.temperature == 1 else z / self.temperature

    def predict(self, c: Tensor, step: int) -> Tensor:
        """Predict the targets `step` positions after `c` [..., Dc], in the first direction."""
        width = c.shape[-1] // len(self.directions)
        return c[..., :width] @ self.heads[self.steps.index(step), :width].to(c.device)

    def pool(self, batch_size: int) -> int:
        """Return how many sequences share negatives, when each rank has `batch_size`."""
        together = batch_size * (ranks.count() if self.gather else 1)
        size = sequences_per_pool(self.negatives, together, self.pool_size)
        if size % batch_size and batch_size % size:
            raise InputError(
                f"pool_size={size} neither divides batch_size={batch_size} nor is a multiple of "
                "it; change one."
            )
        return size

    def candidates(self, real: Tensor, *, borrowed: int = 0) -> Candidates:
        """Choose the negatives of a batch in which `real` [B, S] marks what is not padding.

        The last `borrowed` sequences are other ranks', and serve only as negatives.
        """
        return choose_candidates(
            real,
            self.negatives,
            pool_size=self.pool_size,
            num_negatives=self.num_negatives,
            borrowed=borrowed,
        )

    def _require_shapes(self, c: Tensor, z: Tensor) -> None:
        context_dim = self.heads.shape[1]
        has_widths = c.shape[-1] == context_dim and z.shape[-1] == self.latent_dim
        if c.shape[:-1] != z.shape[:-1] or not has_widths:
            raise InputError(
                f"c is {list(c.shape)} and z {list(z.shape)}; pass the same positions of each, "
                f"{context_dim} and {self.latent_dim} wide."
            )
        if len(self.directions) > 1 and z.ndim != 4:
            raise InputError(
                f"z is {list(z.shape)}; several directions need [B, rows, columns, Dz]."
            )

    def _predictions(self, segment: Tensor, candidates: Candidates) -> tuple[list[int], Tensor]:
        """Lay out a row of predictions for each step and direction, the farthest step first.

        A prediction is indexed by its target, among the N flat positions of the batch. Returns
        how many flat positions before its target each row's context lies, and a mask [rows, N]
        of the predictions that have both a context and a negative.
        """
        steps = self.steps[::-1]  # Shifted views of one tensor can only run this way.
        strides = [
            direction.sign * segment.shape[direction.axis + 1 :].numel()
            for direction in self.directions
        ]
        shifts = [step * stride for step in steps for stride in strides]
        masks = [has_past(segment, steps, direction) for direction in self.directions]
        has_context = torch.stack(masks, dim=1).reshape(len(shifts), -1)
        return shifts, has_context & (candidates.num_negatives.flatten() > 0)

    def _queries_and_keys(
        self, c: Tensor, z: Tensor, shifts: Sequence[int], candidates: Candidates
    ) -> tuple[Tensor, Tensor]:
        """Apply W_k to the wider side, so that scores are dot products of the narrower width."""
        heads = self.heads.flip(0)
        directions = len(self.directions)
        steps, context_dim, target_dim = heads.shape
        if target_dim <= context_dim or directions > 1:
            parts = zip(c.chunk(directions, dim=1), heads.chunk(directions, dim=1), strict=True)
            by_direction = [F.linear(part, head.mT.flatten(0, 1)) for part, head in parts]
            by_step = [prediction.unflatten(1, (steps, -1)) for prediction in by_direction]
            queries = shift_each(torch.stack(by_step, dim=2).flatten(1, 2), shifts)
            keys = z.to(queries.dtype)[None]
        else:
            keys = F.linear(z, heads.flatten(0, 1)).unflatten(1, (steps, -1)).transpose(0, 1)
            queries = shifted_views(c.to(keys.dtype), shifts)
        if candidates.columns is not None:
            keys = keys.index_select(1, candidates.columns.flatten())
        groups = len(candidates.row_ids)
        return queries.unflatten(1, (groups, -1)), keys.unflatten(1, (groups, -1))

    def _average(self, losses: Tensor, is_hit: Tensor, is_counted: Tensor) -> ObjectiveOutput:
        """Average `losses` [rows, N] over the predictions of each step, and then over the steps."""

        def sum_by_step(values: Tensor) -> Tensor:
            return values.reshape(len(self.steps), -1).sum(dim=1)

        predictions = sum_by_step(is_counted)
        loss_sums = sum_by_step(losses)
        step_loss = loss_sums.detach() / predictions.clamp(min=1)
        step_accuracy = sum_by_step(is_hit) / predictions.clamp(min=1)
        # Padding leaves ranks with unequal counts, and DDP's mean weighs the ranks equally.
        all_predictions = ranks.total(predictions) if self.gather else predictions
        weight = ranks.count() if self.gather else 1
        loss = weight * (loss_sums / all_predictions.clamp(min=1)).sum()
        loss = loss / (all_predictions > 0).sum().clamp(min=1)
        return ObjectiveOutput(loss, step_loss.flip(0), step_accuracy.flip(0), predictions.flip(0))
