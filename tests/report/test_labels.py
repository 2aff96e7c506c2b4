"""Every plot and column says what it shows, in which unit, and which way is better."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from cpc.cli import main
from cpc.data.audio.synthetic import write_corpus
from cpc.report import formats, score_plots, speakers, validation_plots
from cpc.report.confusion import draw_confusion
from cpc.report.dashboard import comparison
from cpc.report.drawing import styled
from cpc.report.illustrations import illustrate
from cpc.report.page import render
from cpc.report.run import Run
from cpc.report.study import Study, Variant
from cpc.report.table import build_table
from cpc.runs.directory import read_record
from tests.report.pages import Page

UNIT = re.compile(r"\((%|nats|dimensions|no unit|reward|fraction|logits|seconds|per second)\)$")
TAGS = {"task": "label", "unit": "file", "metric": "mean average precision"}


@pytest.fixture(autouse=True)
def style():
    with styled():
        yield


def page_text(study):
    html = render(study, build_table(study), data=None, trust=[])
    return " ".join(Page(html).text.split())


def all_formats(study):
    table = build_table(study)
    texts = [write(table) for write in (formats.markdown, formats.latex, formats.plain)]
    return [page_text(study), *(text.replace("\\", "") for text in texts)]


def assert_labelled(figure, *, has_unit=True):
    figure.draw_without_rendering()
    assert figure.axes
    for axes in figure.axes:
        assert axes.get_title("left") and axes.get_xlabel() and axes.get_ylabel()
        assert UNIT.search(axes.get_ylabel()) or not has_unit
        assert any("better" in text.get_text() for text in axes.texts)
    drawn = figure.get_tightbbox()
    assert figure.bbox_inches.contains(*drawn.min) and figure.bbox_inches.contains(*drawn.max)


def agent(number, *returns):
    record = {"config": {"data": {"env": "Cue-v0"}}}
    runs = [
        Run(None, record, [{"frames": n, "episode_return": n * slope} for n in (1, 2, 3)], [])
        for slope in returns
    ]
    return Variant(number, f"agent {number}", {}, runs, [])


def test_every_plot_has_a_title_units_and_a_direction(forge):
    study = Study.read([forge("a", 0.5), forge("b", 0.6, loss="nwj")])
    (group,) = validation_plots.comparable_groups(study)
    figures = [
        score_plots.probes_over_training(study, build_table(study)),
        validation_plots.bounds_by_step_ahead(group),
        validation_plots.accuracy_by_step_ahead(group),
        validation_plots.metrics_over_training(group),
    ]
    for figure in figures:
        assert_labelled(figure)
        (legend,) = figure.legends
        assert [text.get_text().strip() for text in legend.get_texts()] == ["InfoNCE", "NWJ"]
    assert figures[1].axes[0].get_xlabel() == "steps ahead (frames)"
    assert_labelled(score_plots.learning_curves([agent(0, 1, 2), agent(1, 3)]))


def test_illustrations_are_labelled_and_an_unknown_modality_has_none(run, image_run, forge):
    other = forge("other", 0.5, loss="nwj", record={"modality": "walks"})
    assert illustrate(Study.read([other]), None, []) == []
    maps, patches = illustrate(Study.read([run, image_run, other]), None, [])
    assert_labelled(maps.figure)
    assert_labelled(patches.figure, has_unit=False)
    assert len(maps.figure.axes) == len(patches.figure.axes) == 1


def test_a_map_shows_ten_speakers_of_many(run, tmp_path):
    write_corpus(tmp_path / "audio", speakers=12, utterances=10, seconds=1)
    command = ["prepare", "audio", tmp_path / "audio", tmp_path / "shards", "--by_file"]
    assert main(list(map(str, command))) == 0
    (only,) = Study.read([run]).runs
    shards = only.shards(tmp_path / "shards")
    assert len(set(shards.classes_of("speaker")[shards.items("test")])) > 10
    speaker_map = speakers.map_speakers(only, shards.folder, [])
    assert np.bincount(speaker_map.speakers).tolist() == [24] * 10
    assert_labelled(speakers.draw_maps({"a": speaker_map}))


def test_fractions_are_plotted_in_percent_and_a_negative_bound_is_in_view(run):
    study = Study.read([run])
    last = study.runs[0].last_validation
    last["mi/nwj/step_1"] = -2.0
    assert validation_plots.bounds_by_step_ahead(study.variants).axes[2].get_ylim()[0] < -2
    figure = validation_plots.metrics_over_training(study.variants)
    (axes,) = (axes for axes in figure.axes if axes.get_title("left") == "Contrastive accuracy")
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(100 * last["held_out/accuracy/mean"])


def test_a_wide_interval_is_drawn_whole_but_does_not_set_the_scale():
    (axes,) = score_plots.learning_curves([agent(0, 1, 2)]).axes
    (band,) = axes.collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(4.5 + 12.706 * 1.5, abs=0.01)
    assert axes.get_ylim() == pytest.approx((1, 6), abs=0.3)


def test_many_long_names_stay_inside_the_plot(forge):
    study = Study.read([forge("a", 0.5)])
    table = build_table(study)
    variant, baseline = table.rows
    names = [f"random weights of InfoNCE, dim {dim}, hidden 256" for dim in range(8)]
    table = replace(table, rows=[variant, *(baseline._replace(label=name) for name in names)])
    assert_labelled(score_plots.probes_over_training(study, table))


def test_every_table_says_its_metric_its_direction_and_what_the_baselines_are(forge):
    page, *tables = all_formats(Study.read([forge("a", 0.5), forge("b", 0.6, loss="nwj")]))
    for text in page, *tables:
        assert "Higher is better" in text and "95% confidence interval" in text
        assert "Test accuracy per frame, with 20 classes" in text
        assert "MFCC: Mel-frequency cepstral coefficients" in text
    assert all("Phones (accuracy, %)" in table for table in tables)
    assert "Accuracy%, mean ± SD" in page and "Differencepoints [95% CI]" in page
    assert page.index("Contrastive predictive coding (CPC)") < page.index("Probe scores")


def test_mean_average_precision_is_never_called_accuracy(forge):
    study = Study.read([forge("a", 0.5, protocol=TAGS)])
    page, *tables = all_formats(study)
    for text in page[: page.index("Lower bounds on mutual")], *tables:
        assert "mean average precision" in text and "accuracy" not in text.lower()
    for axes in score_plots.probes_over_training(study, build_table(study)).axes:
        assert axes.get_ylabel() == "test mean average precision (%)"


def test_many_scores_are_cut_into_blocks_for_a_terminal(forge):
    for classes in range(2, 7):
        folder = forge("a", classes / 10, protocol={"classes": classes})
    text = formats.plain(build_table(Study.read([folder])))
    assert text.count("Features") == 3 and max(map(len, text.splitlines())) <= 100
    assert all(f"{10 * classes}.0 (n=1)" in text for classes in range(2, 7))


def test_the_page_says_why_it_has_no_validation_plots(run, tmp_path):
    metrics = shutil.copytree(run, tmp_path / "a") / "metrics.csv"
    metrics.write_text(metrics.read_text().replace("mi_negatives", "other"))
    record = read_record(run) | {"modality": "walks"}
    (tmp_path / "a/run.json").write_text(json.dumps(record))
    assert "No run has logged validation metrics" in page_text(Study.read([tmp_path / "a"]))


def test_the_confusion_matrix_names_its_axes_and_its_unit():
    per_class = {
        "cat": {"accuracy": 0.75, "count": 4, "taken_for": {"cat": 3, "dog": 1}},
        "dog": {"accuracy": 1.0, "count": 4, "taken_for": {"dog": 4}},
    }
    protocol = {"task": "label", "unit": "image"}
    result = {"accuracy": 0.875, "per_class": per_class, "protocol": protocol}
    matrix, colour_bar = draw_confusion(result).axes
    assert matrix.images[0].get_array().tolist() == [[75, 25], [0, 100]]
    assert [label.get_text() for label in matrix.get_yticklabels()] == ["cat (75%)", "dog (100%)"]
    assert matrix.get_xlabel() == "predicted class" and "true class" in matrix.get_ylabel()
    assert "87.5% per image" in matrix.texts[0].get_text()
    assert "better" in matrix.texts[0].get_text() and UNIT.search(colour_bar.get_ylabel())


def test_every_dashboard_panel_has_a_unit_and_a_direction():
    plots = [plot for section in comparison("team", "project").sections for plot in section.panels]
    assert len({plot.title for plot in plots}) == len(plots)
    for plot in plots:
        assert "better" in plot.title and "/" not in plot.title
        assert plot.title_x == "training steps" and UNIT.search(plot.title_y)
