"""Compiles every Triton kernel for a compute capability, which needs no GPU. Prints the name of each that fits."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nerdist.kernels.cuda import crf, lstm

KERNELS = [
    lstm.lstm_forward,
    lstm.lstm_backward,
    crf.crf_forward_backward,
    crf.crf_backtrack,
    crf.crf_transition_counts,
]
ARGUMENT_TYPES = (
    dict.fromkeys(["starts", "lengths", "path"], "*i64")
    | dict.fromkeys(["weights", "transposed_weights", "previous_states", "d_gates"], "*bf16")
    | dict.fromkeys(["sequence_count", "token_count"], "i32")
)
CONSTANTS = {"H": 300, "ROWS": lstm.ROWS, "UNITS": lstm.UNITS, "TAGS": 257, "TILE": crf.TILE, "WIDTH": 512}
MAX_SHARED_MEMORY_BYTES = 48 * 1024  # every GPU has this much

target = GPUTarget("cuda", int(sys.argv[1]), 32)
for kernel in KERNELS:
    constants = {name: CONSTANTS[name] for name in kernel.arg_names if name in CONSTANTS}
    signature = {name: ARGUMENT_TYPES.get(name, "*fp32") for name in kernel.arg_names}
    signature |= dict.fromkeys(constants, "constexpr")
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=target, options={"num_stages": 1})
    if compiled.asm["cubin"] and compiled.metadata.shared <= MAX_SHARED_MEMORY_BYTES:
        print(compiled.name)
