"""A plugin that has Triton interpret its kernels where there is no GPU.

Triton reads the setting on import, so it must be made before conftest.py imports Lightning.
"""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
