"""Check and time this project on one GPU. Each part takes under ten minutes on an H100."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import cpc, fit

ROOT = Path(__file__).parents[1]
TESTS = [
    "tests/cli/test_nccl.py",
    "tests/contrast/test_kernels.py",
    "tests/tasks/test_gpu.py",
    "tests/tasks/test_gpu_branches.py",
]
# Each recipe's kind of shards, and its probes.
RECIPES = {
    "speech-fast": ("speech", ["phone", "speaker"]),
    "speech-small": ("speech", ["phone", "speaker"]),
    "image-fast": ("images", ["label"]),
    "text-fast": ("text", ["next"]),
    "image-paper": ("images", ["label"]),
    "image-v2": ("images", ["label"]),
}


def python(*arguments: object) -> None:
    if status := subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT).returncode:
        sys.exit(status)


def train_and_probe(recipe: str, shards: Path, run_dir: Path, options: list[str]) -> None:
    lines = [f"{recipe}: fit took {fit(recipe, shards, run_dir, *options).seconds:.0f} s"]
    for task in RECIPES[recipe][1]:
        probing = cpc("probe", run_dir, "--data", shards, "--task", task)
        lines += [f"{recipe}: the {task} probe took {probing.seconds:.0f} s", probing.output]
    print(*lines, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("check", help="`cpc check` and the GPU tests")
    parts.add_parser("speech-step", help="time it against plain PyTorch")
    parts.add_parser("image-step", help="time it against the roofline")
    training = parts.add_parser("recipes", help="train and probe them side by side")
    training.add_argument("names", nargs="+", choices=RECIPES, metavar="RECIPE")
    training.add_argument("--out", type=Path, required=True, help="a folder for the runs")
    for kind in "speech", "images", "text":
        training.add_argument(f"--{kind}", type=Path, metavar="SHARDS")
    options, extra = parser.parse_known_args()  # The rest go to pytest, a benchmark or `cpc fit`.

    if options.part == "check":
        python("-m", "cpc", "check")
        python("-m", "pytest", "-q", "--numprocesses=6", *TESTS, *extra)
    elif options.part == "speech-step":
        python("benchmarks/step.py", *extra)
    elif options.part == "image-step":
        python("benchmarks/image_step.py", *extra)
    else:
        with ThreadPoolExecutor(len(options.names)) as pool:
            runs = []
            for name in options.names:
                shards = getattr(options, RECIPES[name][0])
                runs.append(pool.submit(train_and_probe, name, shards, options.out / name, extra))
            for run in runs:
                run.result()


if __name__ == "__main__":
    main()
