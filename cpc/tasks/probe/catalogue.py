"""The table of probes. To add one, append a `ProbeTask` to `PROBES`.

Entries name their classes as text, so that `cpc probe --help` need not import torch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.data.shards.manifest import MANIFEST, Manifest
from cpc.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ProbeTask:
    """One downstream task on one modality, as an entry of `PROBES`.

    To add a probe, write one class and append one entry. No other file needs to change.

    - For linear evaluation on shards, subclass `ItemLabelling` if each item has one label, or else
      `Labelling`, and name the subclass as `labelling`. It turns items into features. The splits,
      the classifier, the baselines and the intervals come with it.
    - For any other procedure, subclass `Evaluator`, and name the subclass as `evaluator`.

    If the entry is in a module outside the package, pass `--trust MODULE` to `cpc probe` and
    `cpc sweep`, which then import it. `find_task` takes the first entry that matches, so insert an
    entry at the front to replace a bundled one.

    Attributes:
        name: Its name in `cpc probe --task`. Several modalities may share a name.
        labels: For linear evaluation, which of the shards' labels it predicts: "label", "speaker"
            or "phone". The default is `name`, so a probe with a new name must give this.
        modality: The name of the modality that it applies to, as the shards' manifest stores it.
        unit: What has a label, such as "frame" or "file". Stored results find their entry by
            `name` and `unit`, so no two entries should share both.
        title: The title of its column in a comparison.
        defaults: The fields of `ProbeSettings` that apply to it, with their default values. It
            must have "features", which is "c" or "z". The seed always applies, and any other
            setting is refused. A linear probe supports "hidden", and also "sgd" if its labelling
            implements `augmented_features`.
        labelling: For linear evaluation, its `Labelling` subclass, as "module:Class".
        evaluator: The `Evaluator` that runs it, as "module:Class". The default fits a linear
            classifier to what the `labelling` extracts.
        other_data: What `--data` names, in words, if that is not a folder of shards.
        heading: The line above its printed scores, if the default, which describes a classifier,
            does not suit it. It is a format string, whose fields are the entries of the protocol,
            the checkpoint's `step`, and `chance`, which is 1 / classes.

    Example:
        ```python
        import io

        import numpy as np
        import torch

        from cpc.tasks.probe.catalogue import PROBES, ProbeTask
        from cpc.tasks.probe.linear.labelling import ItemLabelling


        class SpectrumLabelling(ItemLabelling):
            def read(self, item):
                return torch.from_numpy(np.load(io.BytesIO(self.shards.read(item, "npy"))))


        PROBES.append(
            ProbeTask(
                name="label",
                modality="spectra",
                unit="spectrum",
                title="Compounds",
                defaults={"features": "c", "hidden": None},
                labelling=f"{__name__}:SpectrumLabelling",
            )
        )
        ```
    """

    name: str
    labels: str | None = None
    modality: str
    unit: str
    title: str
    defaults: Mapping[str, Any]
    labelling: str | None = None
    evaluator: str = "cpc.tasks.probe.linear.evaluation:LinearProbe"
    other_data: str | None = None
    heading: str | None = None

    @property
    def label_kind(self) -> str:
        """The name under which the shards store the labels that this task predicts."""
        return self.labels or self.name


_FRAME_DEFAULTS = {"features": "c", "alignment": "centre", "hidden": None}
_IMAGE_DEFAULTS = {"features": "z", "hidden": None, "sgd": None}

PROBES = [
    ProbeTask(
        name="speaker",
        modality="audio",
        unit="frame",
        title="Speakers",
        defaults=_FRAME_DEFAULTS,
        labelling="cpc.tasks.probe.linear.audio:FrameLabelling",
    ),
    ProbeTask(
        name="phone",
        modality="audio",
        unit="frame",
        title="Phones",
        defaults=_FRAME_DEFAULTS,
        labelling="cpc.tasks.probe.linear.audio:FrameLabelling",
    ),
    ProbeTask(
        name="label",
        modality="audio",
        unit="file",
        title="Labels",
        defaults={"features": "c", "hidden": None},
        labelling="cpc.tasks.probe.linear.audio:RecordingLabelling",
    ),
    ProbeTask(
        name="label",
        modality="images",
        unit="image",
        title="Labels",
        defaults=_IMAGE_DEFAULTS,
        labelling="cpc.tasks.probe.linear.images:ImageLabelling",
    ),
    ProbeTask(
        name="speaker",
        modality="images",
        unit="image",
        title="Speakers",
        defaults=_IMAGE_DEFAULTS,
        labelling="cpc.tasks.probe.linear.images:ImageLabelling",
    ),
    ProbeTask(
        name="label",
        modality="text",
        unit="sentence",
        title="Sentence classes",
        defaults={"features": "z"},
        evaluator="cpc.tasks.probe.text.classes:SentenceProbe",
        other_data="sentences with labels",
    ),
    ProbeTask(
        name="next",
        modality="text",
        unit="prediction",
        title="Next sentence",
        defaults={"features": "c"},
        evaluator="cpc.tasks.probe.text.next_sentence:NextSentenceProbe",
        heading="Next sentence among {classes} of its book (chance {chance:.1%}, step {step:,})",
    ),
]
"""Every probe that `cpc probe` and `cpc sweep` know."""


def task_names() -> list[str]:
    """Return the names that `--task` accepts."""
    return list(dict.fromkeys(task.name for task in PROBES))


def require_task_name(name: str) -> None:
    """Refuse a name that no probe has."""
    if name not in task_names():
        raise InputError(f"the task {name!r} is unknown; choose from {', '.join(task_names())}.")


def tasks_for(data: Path) -> list[ProbeTask]:
    """Return the probes that read the kind of data at `data`, whether or not it has labels."""
    if not (data / MANIFEST).exists():
        return [task for task in PROBES if task.other_data and data.exists()]
    modality = Manifest.read(data).modality
    return [task for task in PROBES if task.modality == modality and not task.other_data]


def find_task(name: str, data: Path) -> ProbeTask:
    """Return the probe called `name` for the kind of data at `data`, or say why there is none."""
    require_task_name(name)
    candidates = tasks_for(data)
    for task in candidates:
        if task.name == name:
            return task
    modality = Manifest.read(data).modality  # This refuses what is no folder of shards.
    fixes = []
    if candidates:
        fixes.append(f"use --task {' or '.join(task.name for task in candidates)}")
    for task in PROBES:
        if (task.name, task.modality) == (name, modality):
            fixes.append(f"give --data {task.other_data}")
    fix = ", or ".join(fixes) or "pass --trust with the module that adds its probes"
    raise InputError(f"{data} holds {modality}, with no {name} probe; {fix}.")


def task_of(protocol: Mapping[str, Any]) -> ProbeTask:
    """Return the probe that made a result with this `protocol`.

    A result may come from a module that is not loaded now. It then gets an entry that knows only
    what the protocol says.
    """
    for task in PROBES:
        if (task.name, task.unit) == (protocol["task"], protocol["unit"]):
            return task
    title = f"{protocol['task'].capitalize()} per {protocol['unit']}"
    return ProbeTask(
        name=protocol["task"], modality="", unit=protocol["unit"], title=title, defaults={}
    )


def title_of(protocol: Mapping[str, Any]) -> str:
    """Return the title of a result's column, with its metric if that is not accuracy."""
    title = task_of(protocol).title
    return f"{title}, {protocol['metric']}" if "metric" in protocol else title


def unusual_settings(protocol: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings in `protocol` that are not at their defaults."""
    defaults = {**task_of(protocol).defaults, "seed": 0}
    return {name: protocol[name] for name, value in defaults.items() if protocol[name] != value}
