"""Compiles the kernels for an H100, which needs no GPU. The interpreter would accept far more."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from cpc.contrast import kernels


def triton_type(argument):
    if argument.isupper():
        return "constexpr"
    if argument in ("queries", "keys", "d_queries", "d_keys"):
        return "*bf16"
    by_last_word = {"strides": ("i32",) * 3, "count": "i32", "ids": "*i32"}
    return by_last_word.get(argument.rpartition("_")[2], "*fp32")


for kernel, cap in (kernels._forward, None), (kernels._backward, 20.0):
    signature = {argument: triton_type(argument) for argument in kernel.fn.arg_names}
    constants = {"DIM": 64, "CAP": cap, **kernels.CONFIGS[-1].kwargs}
    source = ASTSource(kernel.fn, signature, constants)
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))
