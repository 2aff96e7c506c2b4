"""The CPC loss one prediction at a time, sharing no code with the objective."""

from itertools import product

import torch

from cpc.contrast import Objective


def random_objective(latent_dim, context_dim, **options):
    objective = Objective(latent_dim, context_dim, **options).double()
    for weight in objective.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return objective


def rows(objective, c, z, segment):
    """Yield (step index, positive, negatives, log baseline) of every prediction."""
    places = [place for place in product(*map(range, segment.shape)) if segment[place] != -1]
    pool = 1 if objective.negatives == "own_sequence" else objective.pool_size or len(z)
    ways = [(1, 0), (0, 1), (-1, 0), (0, -1)][: len(objective.directions)]
    width = c.shape[-1] // len(ways)
    if objective.projection:
        z = objective.projection(z)
        z = z / z.norm(dim=-1, keepdim=True)
    z = z / objective.temperature
    cases = product(enumerate(objective.steps), enumerate(ways), places)
    for (index, step), (number, way), source in cases:
        row, part = source[0], slice(number * width, (number + 1) * width)
        target = row, *(at + step * move for at, move in zip(source[1:], way, strict=False))
        if target not in places or segment[source] != segment[target]:
            continue
        others = [place for place in places if place != target and place[0] // pool == row // pool]
        if objective.negatives.endswith("other_sequences"):
            others = [place for place in others if place[0] != row]
        if others:
            context = c[source][part]
            prediction = context @ objective.heads[index, part]
            scores = z[tuple(zip(target, *others, strict=True))] @ prediction
            baseline = objective.baseline
            log_q = baseline[number](context)[index] if baseline else scores.new_zeros(())
            yield index, scores[0], scores[1:], log_q


def nats(objective, positive, negatives, log_q):
    alpha, count = objective.criterion.alpha, len(negatives)
    if objective.loss == "nwj" or (objective.loss == "i_alpha" and alpha == 0):
        positive, negatives = 20 * (positive / 20).tanh(), 20 * (negatives / 20).tanh()
    mean = negatives.exp().mean()
    if objective.loss == "infonce":
        return positive - ((positive.exp() + count * mean) / (count + 1)).log()
    if objective.loss == "nwj":
        return (positive + 1) - (negatives + 1).exp().mean() / torch.e
    rest = (1 - alpha) * log_q.exp()
    joint = alpha * (positive.exp() + (count - 1) * mean) / count + rest
    return 1 + positive - joint.log() - mean / (alpha * mean + rest)


def loss_and_accuracies(objective, c, z, segment):
    values, hits = {}, {}
    for index, positive, negatives, log_q in rows(objective, c, z, segment):
        values.setdefault(index, []).append(nats(objective, positive, negatives, log_q))
        hits.setdefault(index, []).append(bool(positive > negatives.max()))
    loss = -torch.stack([torch.stack(each).mean() for each in values.values()]).mean()
    return loss, {index: sum(each) / len(each) for index, each in hits.items()}
