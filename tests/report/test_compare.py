import base64
import csv
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from cpc.cli import main
from cpc.report import formats
from cpc.report.dashboard import comparison
from cpc.report.study import Study
from cpc.report.table import build_table
from cpc.runs.directory import read_record
from cpc.runs.metrics import read_metrics
from tests.report.pages import Page


def table_of(tmp_path):
    return build_table(Study.read([tmp_path / "runs"]))


def test_means_spreads_and_paired_intervals(forge, tmp_path):
    first, second = np.array([60, 62, 65.5]), np.array([59, 60.5, 65])
    for seed in range(3):
        forge(f"z{seed}", first[seed] / 100, seed=seed)
        forge(f"a{2 - seed}", second[seed] / 100, seed=seed, loss="nwj")
    forge("z0", 0.99, step=3)  # An earlier checkpoint is on the curve, and never in the table.
    infonce, nwj, mfcc = table_of(tmp_path).rows
    assert (infonce.label, nwj.label, mfcc.label) == ("InfoNCE", "NWJ", "MFCC")
    assert infonce.cells[0][:3] == pytest.approx((first.mean(), first.std(ddof=1), 3))
    gap, margin = nwj.cells[0].difference
    want = stats.ttest_rel(second, first).confidence_interval()
    assert (gap - margin, gap + margin) == pytest.approx(tuple(want))
    text = formats.plain(table_of(tmp_path))
    assert "reference" in text and f"-1.0 [{want.low:+.1f}, {want.high:+.1f}]" in text


@pytest.mark.parametrize("other", [{"features": "z"}, {"data_crc32": 2}, {"classes": 21}])
def test_protocols_and_data_never_share_a_column(forge, tmp_path, other):
    forge("a", 0.5)
    forge("b", 0.7, seed=1, protocol=other)
    table = table_of(tmp_path)
    assert len({column.title for column in table.columns}) == 2
    assert sorted(cell.mean for cell in table.rows[0].cells) == [50, 70] and len(table.notes) == 2


def test_only_like_and_whole_runs_are_averaged(forge, tmp_path):
    forge("a", 0.5)
    forge("again", 0.9)
    forge("failed", 0.1, seed=1, failure="the loss was not finite")
    forge("other data", 0.6, seed=2, record={"data_crc32": 7})
    cut = forge("unfinished", 0.3, seed=3, step=4) / "metrics.csv"
    cut.write_text("".join(cut.read_text().splitlines(keepends=True)[:-1]))
    stale = forge("stale", 0.8, seed=4) / "run.json"
    stale.write_text(stale.read_text().replace('"stale"', '"restarted"'))
    rows = [row for row in table_of(tmp_path).rows if not row.is_baseline]
    assert [(row.cells[0].mean, row.failed) for row in rows] == [(50, 1), (60, 0), (30, 0)]
    assert "unfinished at step 4" in rows[2].label


def test_a_caution_goes_wherever_its_figure_goes(forge, tmp_path, capsys):
    forge("clean", 0.5)
    forge("leaky", 0.9, loss="nwj", seen=2)
    rows = forge("noise", 0.1, loss="i_alpha") / "metrics.csv"
    table = list(csv.DictReader(rows.read_text().splitlines()))
    table[-1] |= {"loss": "6.2", "rankme/c": "1.08"}
    rows.write_text("".join(",".join(r) + "\n" for r in [table[0], *map(dict.values, table)]))
    assert main(["compare", str(tmp_path / "runs"), "--out", str(tmp_path)]) == 0
    texts = {
        name: (tmp_path / name).read_text() for name in ("index.html", "table.md", "table.tex")
    }
    for text in *texts.values(), capsys.readouterr().out:
        assert "Note 1. noise is worse than chance" in text and "has collapsed" in text
        assert "Note 2. Pretraining saw 2 of the 2 test files" in text and "(note 2)" in text
    assert "| 90.0 (n=1) (note 2) |" in texts["table.md"] and "| 50.0 (n=1) |" in texts["table.md"]
    assert texts["table.md"].index("NWJ") < texts["table.md"].index("**Baselines**")
    clean, noise, leaky, mfcc = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert "saw 2 of" in leaky["cautions"] and "worse than chance" in noise["cautions"]
    assert (clean["cautions"], clean["kind"], mfcc["kind"]) == ("", "variant", "baseline")


def test_runs_that_differ_in_more_than_settings_are_not_pooled(fit_arguments, forge, tmp_path):
    forge("a", 0.5)
    extended = tmp_path / "runs/extended"
    for steps in 4, 6:
        options = ["--seed_everything", 1, "--trainer.max_steps", steps]
        assert main(fit_arguments(extended, *options)) == 0
    for seed, name in (2, "pytorch_lightning.callbacks.LearningRateMonitor"), (3, "mine.Freeze"):
        record = read_record(folder := forge(name, 0.5, seed=seed))
        record["config"]["trainer"]["callbacks"] = [{"class_path": name}]
        (folder / "run.json").write_text(json.dumps(record))
    variants = Study.read([tmp_path / "runs"]).variants
    assert [[run.seed for run in variant.runs] for variant in variants] == [[0, 2], [1], [3]]
    assert "(extended after step 4)" in variants[1].label and "mine.Freeze" in variants[2].label


def test_a_probe_from_before_an_extension_is_not_the_final_one(forge, tmp_path):
    forge("a", 0.5, step=4)
    table = table_of(tmp_path)
    assert table.rows[0].cells == [None] and "last probed at step 4" in " ".join(table.notes)


def test_the_page_stands_alone_and_names_stay_text(forge, tmp_path):
    name = r"=1+1 <script>_$\alpha$ | 50% [a](b) & é"
    forge("plain", 0.5)
    forge(name, 0.6, steps=2, skip=1, pool_size=4, weight_decay=0)
    out = tmp_path / "out"
    assert main(["compare", str(tmp_path / "runs"), "--out", str(out)]) == 0
    page = Page((out / "index.html").read_text())
    assert name in page.text and "model.weight_decay" in page.text
    assert not page.tags & {"script", "link", "a"} and len(page.links) == 5
    for link in page.links:
        svg = base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(svg).tag.endswith("svg") and b"<script" not in svg
    with (out / "table.csv").open() as file:
        assert [f"'{name}: InfoNCE, 6 steps", "60.0"] in [row[:2] for row in csv.reader(file)]
    rows, caption = re.sub(r"\\.", "", (out / "table.md").read_text()).split("\n\n", 1)
    assert all(row.count("|") == 4 for row in rows.splitlines()) and "|" not in caption
    assert not set(rows + caption) & set("<[$_")
    latex = (out / "table.tex").read_text()
    assert r"\textless{}script\textgreater{}\_\$\textbackslash{}alpha\$ \textbar{} 50\%" in latex


def test_a_run_with_no_probe_and_no_shards_still_gets_a_page(run, tmp_path):
    record = shutil.copytree(run, tmp_path / "a") / "run.json"
    record.write_text(json.dumps(read_record(run) | {"data_folder": str(tmp_path / "gone")}))
    assert main(["compare", str(tmp_path / "a"), "--out", str(tmp_path / "out")]) == 0
    text = Page((tmp_path / "out/index.html").read_text()).text
    assert "No run has a probe yet" in text and "--data" in text


def test_other_peoples_files_are_not_replaced(run, tmp_path, refusal):
    (tmp_path / "table.tex").write_text("mine")
    assert "table.tex is not from" in refusal("compare", run, "--out", tmp_path)
    assert "has no run.json" in refusal("compare", tmp_path, "--out", tmp_path / "out")


def test_the_dashboard_groups_by_loss_and_plots_what_runs_log(run, refusal):
    workspace = comparison("team", "project")
    plotted = {name for part in workspace.sections for plot in part.panels for name in plot.y}
    assert plotted - read_metrics(run)[-1].keys() == {"episode_return"} | {
        f"probe/{task}/cpc" for task in ("phone", "speaker", "label", "next")
    }
    specification = workspace._to_model().spec.model_dump(by_alias=True)
    (grouping,) = specification["section"]["runSets"][0]["grouping"]
    assert grouping["section"] == "config" and grouping["name"].startswith("loss")
    assert "wandb login" in refusal("dashboard", "project")
