"""Compiles the kernels for an H100, which needs no GPU. The interpreter would accept far more."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from cpc.contrast import kernels


def type_of(argument):
    if argument.isupper():
        return "constexpr"
    if argument in ("queries", "keys", "d_queries", "d_keys"):
        return "*bf16"
    by_ending = {"strides": ("i32",) * 3, "count": "i32", "ids": "*i32"}
    return by_ending.get(argument.rpartition("_")[2], "*fp32")


for kernel, cap in (kernels._forward, None), (kernels._backward, 20.0):
    signature = {argument: type_of(argument) for argument in kernel.fn.arg_names}
    constants = {"DIM": 64, "CAP": cap, **kernels.CONFIGS[-1].kwargs}
    source = ASTSource(kernel.fn, signature, constants)
    print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]))
