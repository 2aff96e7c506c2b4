"""Check the GPU path against float64, then time it against plain PyTorch."""

import subprocess
import sys
from pathlib import Path

import step
import torch

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    checks = [sys.executable, "-m", "pytest", "-q", "--disable-warnings", "tests/tasks/test_gpu.py"]
    if subprocess.run(checks, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("The checks failed, so nothing was timed.")
    step.main()
