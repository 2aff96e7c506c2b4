"""The CPC loss: predict future latents from contexts, through one log-bilinear head a step."""

from typing import Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc import ranks
from cpc.bounds import NWJ_CAP, Rows, i_alpha_rows, infonce_rows, nwj_rows
from cpc.contrast.gather import pooled
from cpc.contrast.negatives import Candidates, Negatives, choose_candidates, sequences_per_pool
from cpc.contrast.scoring import score
from cpc.errors import InputError, require_positive
from cpc.models import PADDING

Loss = Literal["infonce", "nwj", "i_alpha"]
BASELINE_WIDTH = 128


class Outcome(NamedTuple):
    """The loss to minimise, and detached figures [K] for each step ahead."""

    loss: Tensor
    step_loss: Tensor
    step_accuracy: Tensor  # The share of positives that beat all their negatives.
    step_predictions: Tensor


class Objective(nn.Module):
    """Minus a bound, averaged over the predictions of each step and then over steps.

    Args:
        latent_dim: Dz.
        context_dim: Dc.
        loss: The bound to maximise.
        alpha: I_alpha's weight on the batch's mean, against the learned baseline. Default 0.5.
        steps: How many positions ahead to predict, along axis 1.
        skip: How many nearest positions to pass over first, as where patches overlap.
        negatives: Where negatives come from.
        num_negatives: Draw this many for each prediction. None takes all.
        pool_size: Split the batch into pools of this many sequences, which share negatives.
        gather: Take the batch to be that of all ranks together. Every rank must make each call.
    """

    def __init__(
        self,
        latent_dim: int,
        context_dim: int,
        *,
        loss: Loss = "infonce",
        alpha: float | None = None,
        steps: int = 12,
        skip: int = 0,
        negatives: Negatives = "batch",
        num_negatives: int | None = None,
        pool_size: int | None = None,
        gather: bool = False,
    ) -> None:
        super().__init__()
        require_positive(steps=steps, num_negatives=num_negatives, pool_size=pool_size)
        for value, choices in (loss, get_args(Loss)), (negatives, get_args(Negatives)):
            if value not in choices:
                raise InputError(f"{value!r} is unknown; choose from {', '.join(choices)}.")
        if alpha is not None and loss != "i_alpha":
            raise InputError(f"alpha={alpha} does nothing for {loss}; drop it, or use i_alpha.")
        alpha = 0.5 if alpha is None else alpha
        if not 0 <= alpha <= 1 or skip < 0:
            raise InputError(f"alpha={alpha} must be in 0 to 1, and skip={skip} at least 0.")
        self.loss, self.alpha = loss, alpha
        self.negatives, self.num_negatives, self.pool_size = negatives, num_negatives, pool_size
        self.steps = range(skip + 1, skip + steps + 1)
        self.gather, self.compiled = gather, False
        # Zero scores at the start: NWJ never recovers from large ones.
        self.heads = nn.Parameter(torch.zeros(steps, context_dim, latent_dim))
        self.baseline = _baseline(context_dim, steps) if loss == "i_alpha" and alpha < 1 else None
        self.cap = NWJ_CAP if loss == "nwj" or (loss == "i_alpha" and alpha == 0) else None

    def forward(self, c: Tensor, z: Tensor, segment: Tensor | None = None) -> Outcome:
        """Contrast `c` [B, *S, Dc] with `z` [B, *S, Dz].

        `segment` [B, *S] numbers the sequences along axis 1; no prediction crosses a change in it,
        and PADDING marks positions that are neither contexts nor candidates.
        """
        if c.shape[:-1] != z.shape[:-1] or (c.shape[-1], z.shape[-1]) != self.heads.shape[1:]:
            raise InputError(
                f"c is {list(c.shape)} and z {list(z.shape)}; pass the same positions of each, "
                f"{self.heads.shape[1]} and {self.heads.shape[2]} wide."
            )
        if segment is None:
            segment = z.new_zeros(z.shape[:-1], dtype=torch.int32)
        real = segment != PADDING
        c, z = (each.where(real[..., None], 0) for each in (c, z))
        if (lenders := self.pool(len(z)) // len(z)) > 1:
            z, real = pooled(z, lenders), pooled(real, lenders)
        candidates = self.candidates(real.flatten(1), borrowed=len(z) - len(c))
        # A row is indexed by its target, so its context lies `shift` flat positions before. The
        # farthest step comes first, since shifted views of one tensor can only run that way.
        steps, width = self.steps[::-1], segment[0, 0].numel()
        shifts = range(steps.start * width, steps.stop * width, -width)
        counted = has_past(segment, steps).flatten(1) & (candidates.num_negatives.flatten() > 0)
        c, z = c.flatten(0, -2), z.flatten(0, -2)

        queries, keys = self._queries_and_keys(c, z, shifts, candidates)
        log_baseline = (
            None if self.baseline is None else _shift_each(self.baseline(c).flip(1), shifts)
        )
        with torch.autocast(z.device.type, enabled=False):
            scores = score(queries, keys, candidates, cap=self.cap, compiled=self.compiled)
            positive, log_negatives, best = (each.flatten(1).where(counted, 0) for each in scores)
            count = candidates.num_negatives.flatten().clamp(min=1).to(positive.dtype)
            nats = self._bound(Rows(positive, log_negatives, count), log_baseline)
            predictions = counted.sum(dim=1)
            step_sums = -nats.where(counted, 0).sum(dim=1)
            step_loss = step_sums / predictions.clamp(min=1)
            step_accuracy = (positive > best).sum(dim=1) / predictions.clamp(min=1)
            # Padding leaves ranks with unequal counts, and DDP's mean weighs the ranks equally.
            overall = ranks.total(predictions) if self.gather else predictions
            weight = ranks.count() if self.gather else 1
            loss = weight * (step_sums / overall.clamp(min=1)).sum()
            loss = loss / (overall > 0).sum().clamp(min=1)
        return Outcome(loss, step_loss.detach().flip(0), step_accuracy.flip(0), predictions.flip(0))

    def pool(self, batch_size: int) -> int:
        """The number of sequences that share negatives, when each rank has `batch_size`."""
        together = batch_size * (ranks.count() if self.gather else 1)
        size = sequences_per_pool(self.negatives, together, self.pool_size)
        if size % batch_size and batch_size % size:
            raise InputError(
                f"pool_size={size} neither divides batch_size={batch_size} nor is a multiple of "
                "it; change one."
            )
        return size

    def candidates(self, real: Tensor, *, borrowed: int = 0) -> Candidates:
        """The negatives of a batch in which `real` [B, S] marks what is not padding."""
        return choose_candidates(
            real,
            self.negatives,
            pool_size=self.pool_size,
            num_negatives=self.num_negatives,
            borrowed=borrowed,
        )

    def _queries_and_keys(
        self, c: Tensor, z: Tensor, shifts: range, candidates: Candidates
    ) -> tuple[Tensor, Tensor]:
        """Apply W_k to the wider side, so that scores are dot products of the narrower width."""
        heads = self.heads.flip(0)
        steps, context_dim, latent_dim = heads.shape
        if latent_dim <= context_dim:
            predictions = F.linear(c, heads.mT.flatten(0, 1)).unflatten(1, (steps, -1))
            queries = _shift_each(predictions, shifts)
            keys = z.to(queries.dtype)[None]
        else:
            keys = F.linear(z, heads.flatten(0, 1)).unflatten(1, (steps, -1)).transpose(0, 1)
            queries = _shifted_views(c.to(keys.dtype), shifts)
        if candidates.columns is not None:
            keys = keys.index_select(1, candidates.columns.flatten())
        groups = len(candidates.row_ids)
        return queries.unflatten(1, (groups, -1)), keys.unflatten(1, (groups, -1))

    def _bound(self, rows: Rows, log_baseline: Tensor | None) -> Tensor:
        if self.loss == "infonce":
            return infonce_rows(rows)
        if self.loss == "nwj":
            return nwj_rows(rows)
        if log_baseline is None:
            log_baseline = torch.zeros_like(rows.positive)  # It drops out at alpha = 1.
        return i_alpha_rows(rows, log_baseline.to(rows.positive.dtype), self.alpha)


def _baseline(context_dim: int, steps: int) -> nn.Module:
    """I_alpha's log q_k(c): it sees the context alone, and starts at zero."""
    output = nn.Linear(BASELINE_WIDTH, steps)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    return nn.Sequential(nn.Linear(context_dim, BASELINE_WIDTH), nn.ReLU(), output)


def has_past(segment: Tensor, steps: range) -> Tensor:
    """Mark, [K, B, *S], the positions that have their own sequence each of `steps` earlier."""
    length, farthest = segment.shape[1], steps[0]
    if farthest >= length:
        raise InputError(
            f"cannot predict {farthest} ahead in {length} positions; lower steps or crop longer."
        )
    padded = torch.cat([torch.full_like(segment[:, :farthest], PADDING), segment], dim=1)
    past = torch.stack([padded[:, farthest - step :][:, :length] for step in steps])
    return (past == segment) & (segment != PADDING)


def _shifted_views(values: Tensor, shifts: range) -> Tensor:
    """Turn `values` [N, D] into [K, N, D], moved later by each shift, with no copy for each."""
    padded = F.pad(values, (0, 0, shifts[0], -shifts[-1]))
    return padded.unfold(0, len(values), -shifts.step).mT


def _shift_each(values: Tensor, shifts: range) -> Tensor:
    """Turn `values` [N, K, ...] into [K, N, ...], each step moved later by its own shift."""
    pairs = zip(values.unbind(1), shifts, strict=True)
    return torch.stack([each.roll(shift, 0) for each, shift in pairs])
