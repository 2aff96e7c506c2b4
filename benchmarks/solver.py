"""`cpc probe`'s classifier against scikit-learn's converged one, on the same features."""

import argparse

import torch
from commands import print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cpc.cli.quiet import quiet_lightning
from cpc.data.shards import Shards
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.probe.evaluator import ProbeRequest, make_evaluator
from cpc.tasks.probe.settings import ProbeSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("shards")
    options = parser.parse_args()
    quiet_lightning()
    checkpoint, shards = Checkpoint.read(options.run), Shards(options.shards)

    print_header("Task", "Penalty", "cpc probe", "scikit-learn", "Its iterations")
    for task in sorted(shards.manifest.classes):
        bench = make_evaluator(ProbeRequest(shards.folder, ProbeSettings(task=task)))
        network = bench.network(checkpoint, checkpoint.backbone())
        ours = bench.probe("cpc", network)
        (train, train_labels, _), (test, test_labels, _) = (
            map(torch.cat, zip(*bench.features("cpc", network, items, "all"), strict=True))
            for items in (bench.partitions[0].train, bench.partitions[0].test)
        )
        scaler = StandardScaler().fit(train)
        solver = LogisticRegression(alpha=ours["penalty"] * len(train), tol=1e-5, max_iter=5000)
        solver.fit(scaler.transform(train), train_labels)
        theirs = solver.score(scaler.transform(test), test_labels)
        scores = f"{100 * ours['accuracy']:.2f}", f"{100 * theirs:.2f}"
        print_row(task, ours["penalty"], *scores, solver.n_iter_[0])


if __name__ == "__main__":
    main()
