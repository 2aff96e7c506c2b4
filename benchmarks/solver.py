"""Compares the classifier of `cpc probe` with scikit-learn's converged one, on equal features."""

import argparse

import torch
from commands import print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cpc.cli.quiet import quiet_lightning
from cpc.data.shards import Integers, Shards
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.probe.evaluator import ProbeRequest, make_evaluator
from cpc.tasks.probe.linear.evaluation import LinearProbe
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.probe.settings import ProbeSettings


def cpc_features(
    probe: LinearProbe, extractor: FeatureExtractor, items: Integers
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the features [frames, dim] of `items`, and their labels [frames]."""
    pieces = list(probe.procedure.extract("cpc", extractor, items, "all"))
    features = torch.cat([piece.features for piece in pieces])
    return features, torch.cat([piece.labels for piece in pieces])


def compare(checkpoint: Checkpoint, shards: Shards, task: str) -> None:
    """Print both solvers' test accuracy in percent, at the penalty that `cpc probe` chooses."""
    probe = make_evaluator(ProbeRequest(shards.folder, ProbeSettings(task=task)))
    extractor = probe.extractor_of(checkpoint)
    ours = probe.procedure.score("cpc", extractor)

    train, train_labels = cpc_features(probe, extractor, probe.partitions[0].train)
    test, test_labels = cpc_features(probe, extractor, probe.partitions[0].test)
    scaler = StandardScaler().fit(train)
    solver = LogisticRegression(alpha=ours["penalty"] * len(train), tol=1e-5, max_iter=5000)
    solver.fit(scaler.transform(train), train_labels)
    theirs = solver.score(scaler.transform(test), test_labels)
    accuracies = [f"{100 * accuracy:.2f}" for accuracy in (ours["accuracy"], theirs)]
    print_row(task, ours["penalty"], *accuracies, solver.n_iter_[0])


def main() -> None:
    """Print a row of the comparison for each task that the shards have labels for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("shards")
    options = parser.parse_args()
    quiet_lightning()
    checkpoint = Checkpoint.read(options.run)
    shards = Shards(options.shards)

    print_header("Task", "Penalty", "cpc probe", "scikit-learn", "Its iterations")
    for task in sorted(shards.manifest.classes):
        compare(checkpoint, shards, task)


if __name__ == "__main__":
    main()
