"""`cpc probe`'s classifier against scikit-learn's converged one, on the same features."""

import argparse

import torch
from commands import print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import cpc
from cpc.cli.quiet import quiet_lightning
from cpc.data.shards import Shards
from cpc.models import Backbone
from cpc.tasks.probe.evaluation import Bench, Protocol
from cpc.tasks.probe.frames import extract
from cpc.tasks.probe.store import Labelled


def features_of(model: Backbone, bench: Bench, split: str) -> Labelled:
    items = bench.splits[split]
    pieces = extract(model.encoder, model.context, bench.labelling, items, bench.device)
    return Labelled(*map(torch.cat, zip(*pieces, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("shards")
    options = parser.parse_args()
    quiet_lightning()
    model = cpc.load(options.run)

    print_header("Task", "Penalty", "cpc probe", "scikit-learn", "Its iterations")
    for task in "phone", "speaker":
        bench = Bench(Shards(options.shards), Protocol(task=task))
        ours = bench.probe_backbone("cpc", model)
        train, train_labels = features_of(model, bench, "train")
        test, test_labels = features_of(model, bench, "test")
        scaler = StandardScaler().fit(train)
        solver = LogisticRegression(C=1 / (ours["penalty"] * len(train)), tol=1e-5, max_iter=5000)
        solver.fit(scaler.transform(train), train_labels)
        theirs = solver.score(scaler.transform(test), test_labels)
        scores = f"{100 * ours['accuracy']:.2f}", f"{100 * theirs:.2f}"
        print_row(task, ours["penalty"], *scores, solver.n_iter_[0])


if __name__ == "__main__":
    main()
