"""A GPU that is really the CPU, so that whole commands take their GPU branches with real values.

A tensor that was made on "cuda", or moved there, says so. As on a real GPU, it cannot meet a CPU
tensor in one operation, and cannot become a NumPy array. No CUDA kernel or graph runs.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
ANSWERS = {"device": CUDA, "is_cuda": True, "is_cpu": False}
MAY_MIX = {"copy_", "backward", "grad", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _placed(result, *, on_gpu):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_gpu = on_gpu
    return result


class PretendGPU(TorchFunctionMode):
    operations = 0  # How many have run on the GPU.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            result = function(*args, **kwargs)
            return self._moved("to", result, CUDA if on_gpu else "cpu")
        tensors = _tensors([args, kwargs])
        if not any(map(is_on_gpu, tensors)):
            return function(*args, **kwargs)
        self.operations += 1
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in INDEXING and is_on_gpu(args[0]):  # Its indices may be on the CPU.
            is_slice = not _tensors(args[1]) and not isinstance(args[1], list)
            tensors = [] if is_slice else _tensors(args[2:])
        if name not in MAY_MIX and any(t.ndim and not is_on_gpu(t) for t in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        result = function(*args, **kwargs)
        return result if name == "copy_" else _placed(result, on_gpu=True)

    def _attribute(self, getter, tensor):
        if not is_on_gpu(tensor):
            return getter(tensor)
        name = getattr(getter.__self__, "__name__", "")
        return ANSWERS[name] if name in ANSWERS else _placed(getter(tensor), on_gpu=True)

    def _moved(self, name, tensor, *args, **kwargs):
        if name != "to":
            args, kwargs = [name], {}
        copies = kwargs.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if args and isinstance(args[0], Tensor):
            on_gpu = is_on_gpu(args[0])
        result = tensor.to(
            dtype or tensor.dtype,
            copy=copies or on_gpu != is_on_gpu(tensor),
            memory_format=layout or torch.preserve_format,
        )
        return _placed(result, on_gpu=on_gpu)
