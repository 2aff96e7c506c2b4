"""The CPC loss: predict future latents from contexts, through one log-bilinear head a step."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc import ranks
from cpc.bounds import NWJ_CAP, Rows, i_alpha_rows, infonce_rows, nwj_rows
from cpc.contrast.gather import gather_pool
from cpc.contrast.negatives import Candidates, Negatives, choose_candidates, sequences_per_pool
from cpc.contrast.scoring import score
from cpc.contrast.shifts import has_past, shift_each, shifted_views
from cpc.errors import InputError, require_positive
from cpc.positions import DIRECTIONS, PADDING, require_directions

Loss = Literal["infonce", "nwj", "i_alpha"]
BASELINE_WIDTH = 128


class ObjectiveOutput(NamedTuple):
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
        directions: On a grid, 2 or 4: c then joins as many parts, which predict along DIRECTIONS.
        target_dim: Predict a learned projection of z to this width, of unit length.
        temperature: Divides the scores, which with a wide c and z would move by nats in a step.
        identity: The heads start at this multiple of the identity, and so expect more of the same.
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
        self.latent_dim, self.directions = latent_dim, DIRECTIONS[:directions]
        self.temperature = temperature
        self.projection = nn.Linear(latent_dim, target_dim) if target_dim else None
        # By default zero scores at the start: NWJ never recovers from large ones.
        start = identity * torch.eye(context_dim, target_dim or latent_dim)
        self.heads = nn.Parameter(start.repeat(steps, 1, 1))
        has_baseline = loss == "i_alpha" and alpha < 1
        self.baseline = _Baseline(context_dim, steps, directions) if has_baseline else None
        self.cap = NWJ_CAP if loss == "nwj" or (loss == "i_alpha" and alpha == 0) else None

    def forward(self, c: Tensor, z: Tensor, segment: Tensor | None = None) -> ObjectiveOutput:
        """Contrast `c` [B, *S, Dc] with `z` [B, *S, Dz].

        `segment` [B, *S] numbers the sequences along axis 1; no prediction crosses a change in it,
        and PADDING marks positions that are neither contexts nor candidates.
        """
        widths = self.heads.shape[1], self.latent_dim
        if c.shape[:-1] != z.shape[:-1] or (c.shape[-1], z.shape[-1]) != widths:
            raise InputError(
                f"c is {list(c.shape)} and z {list(z.shape)}; pass the same positions of each, "
                f"{widths[0]} and {widths[1]} wide."
            )
        if len(self.directions) > 1 and z.ndim != 4:
            raise InputError(
                f"z is {list(z.shape)}; several directions need [B, rows, columns, Dz]."
            )
        if segment is None:
            segment = z.new_zeros(z.shape[:-1], dtype=torch.int32)
        real = segment != PADDING
        c, z = (each.where(real[..., None], 0) for each in (c, z))
        z = self.targets(z)
        if (ranks_per_pool := self.pool(len(z)) // len(z)) > 1:
            z, real = gather_pool(z, ranks_per_pool), gather_pool(real, ranks_per_pool)
        candidates = self.candidates(real.flatten(1), borrowed=len(z) - len(c))
        # A row is indexed by its target, so its context lies `shift` flat positions before. The
        # farthest step comes first, since shifted views of one tensor can only run that way.
        steps = self.steps[::-1]
        strides = [way.sign * segment.shape[way.axis + 1 :].numel() for way in self.directions]
        shifts = [step * stride for step in steps for stride in strides]
        counted = torch.stack([has_past(segment, steps, way) for way in self.directions], dim=1)
        counted = counted.reshape(len(shifts), -1) & (candidates.num_negatives.flatten() > 0)
        c, z = c.flatten(0, -2), z.flatten(0, -2)

        queries, keys = self._queries_and_keys(c, z, shifts, candidates)
        log_baseline = None
        if self.baseline is not None:
            log_baseline = shift_each(self.baseline(c).flip(1).flatten(1), shifts)
        with torch.autocast(z.device.type, enabled=False):
            scores = score(queries, keys, candidates, cap=self.cap, compiled=self.compiled)
            positive, log_negatives, best = (each.flatten(1).where(counted, 0) for each in scores)
            count = candidates.num_negatives.flatten().clamp(min=1).to(positive.dtype)
            nats = self._bound(Rows(positive, log_negatives, count), log_baseline)
            predictions, step_sums, hits = (
                each.reshape(len(steps), -1).sum(dim=1)
                for each in (counted, -nats.where(counted, 0), positive > best)
            )
            step_loss = step_sums / predictions.clamp(min=1)
            step_accuracy = hits / predictions.clamp(min=1)
            # Padding leaves ranks with unequal counts, and DDP's mean weighs the ranks equally.
            overall = ranks.total(predictions) if self.gather else predictions
            weight = ranks.count() if self.gather else 1
            loss = weight * (step_sums / overall.clamp(min=1)).sum()
            loss = loss / (overall > 0).sum().clamp(min=1)
        return ObjectiveOutput(
            loss, step_loss.detach().flip(0), step_accuracy.flip(0), predictions.flip(0)
        )

    def targets(self, z: Tensor) -> Tensor:
        """What the heads predict of `z` [..., Dz]."""
        if self.projection is not None:
            z = self.projection(z)
            z = F.normalize(z.to(self.heads.dtype), dim=-1, eps=1e-4).to(z.dtype)
        return z if self.temperature == 1 else z / self.temperature

    def predict(self, c: Tensor, step: int) -> Tensor:
        """The first direction's prediction of the targets `step` after `c` [..., Dc]."""
        width = c.shape[-1] // len(self.directions)
        return c[..., :width] @ self.heads[self.steps.index(step), :width].to(c.device)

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
        self, c: Tensor, z: Tensor, shifts: Sequence[int], candidates: Candidates
    ) -> tuple[Tensor, Tensor]:
        """Apply W_k to the wider side, so that scores are dot products of the narrower width."""
        heads, ways = self.heads.flip(0), len(self.directions)
        steps, context_dim, target_dim = heads.shape
        if target_dim <= context_dim or ways > 1:
            parts = zip(c.chunk(ways, dim=1), heads.chunk(ways, dim=1), strict=True)
            predictions = [F.linear(part, head.mT.flatten(0, 1)) for part, head in parts]
            by_step = torch.stack([each.unflatten(1, (steps, -1)) for each in predictions], dim=2)
            queries = shift_each(by_step.flatten(1, 2), shifts)
            keys = z.to(queries.dtype)[None]
        else:
            keys = F.linear(z, heads.flatten(0, 1)).unflatten(1, (steps, -1)).transpose(0, 1)
            queries = shifted_views(c.to(keys.dtype), shifts)
        if candidates.columns is not None:
            keys = keys.index_select(1, candidates.columns.flatten())
        groups = len(candidates.row_ids)
        return queries.unflatten(1, (groups, -1)), keys.unflatten(1, (groups, -1))

    def _bound(self, rows: Rows, log_baseline: Tensor | None) -> Tensor:
        if self.loss == "infonce":
            return infonce_rows(rows)
        if self.loss == "nwj":
            # NWJ's best critic is 1 + the log density ratio. Left to learn that 1, a network finds
            # it quickest by making all its outputs alike, and may never recover.
            return nwj_rows(Rows(rows.positive + 1, rows.log_negatives + 1, rows.num_negatives))
        if log_baseline is None:
            log_baseline = torch.zeros_like(rows.positive)  # It drops out at alpha = 1.
        return i_alpha_rows(rows, log_baseline.to(rows.positive.dtype), self.alpha)


class _Baseline(nn.ModuleList):
    """I_alpha's log q_k(c), [N, K, directions]. It sees the context alone, and starts at zero.

    Each direction has its own network, since the others' contexts have seen its targets.
    """

    def __init__(self, context_dim: int, steps: int, directions: int) -> None:
        super().__init__()
        for _ in range(directions):
            output = nn.Linear(BASELINE_WIDTH, steps)
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)
            hidden = nn.Linear(context_dim // directions, BASELINE_WIDTH)
            self.append(nn.Sequential(hidden, nn.ReLU(), output))

    def forward(self, c: Tensor) -> Tensor:
        parts = zip(self, c.chunk(len(self), dim=-1), strict=True)
        return torch.stack([network(part) for network, part in parts], dim=-1)
