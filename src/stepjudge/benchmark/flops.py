"""The two ways of counting a token's FLOPs, and the peaks of known GPUs."""

import re

from stepjudge.contract.errors import ErrorCode
from stepjudge.protocol.messages import Layout

# Dense bf16 TFLOP/s. The first match counts, so variants come before their family.
_GPU_PEAKS = (
    (r"\bMIG\b", None),  # A slice carries the name of the whole GPU.
    (r"\bH100\b.*\bNVL\b", 835.0),
    (r"\bH100\b.*\bPCIE\b", 756.0),
    (r"\bH100\b", 989.0),
    (r"\bH200\b.*\bNVL\b", 835.0),
    (r"\bH200\b", 989.0),
    (r"\bA100\b", 312.0),
    (r"\bB200\b", 2250.0),
    (r"\bL40S\b", 362.0),
)


def flops_per_token(layout: Layout) -> int:
    """Crusades' unit. It counts the embedding lookup and omits attention."""
    return 6 * layout.active_parameters


def matmul_flops_per_token(layout: Layout, sequence_length: int) -> int:
    """torchtitan's unit: matrix multiplications only, attention's among them."""
    multiplied = layout.active_parameters - layout.lookup_parameters
    return 6 * multiplied + 12 * layout.attention_width * sequence_length


def gpu_peak_tflops(gpu: str, configured: float | None) -> float:
    known = next((peak for name, peak in _GPU_PEAKS if re.search(name, gpu.upper())), None)
    if configured is None:
        if known is None:
            raise ErrorCode.invalid_hparams(
                f"The peak of the GPU {gpu!r} is unknown. "
                "Set mfu.gpu_peak_tflops to its dense bf16 TFLOP/s."
            )
        return known
    if known is not None and abs(configured - known) > 0.05 * known:
        raise ErrorCode.invalid_hparams(
            f"mfu.gpu_peak_tflops is {configured:g}, but the GPU {gpu!r} peaks at {known:g}. "
            "Correct it or remove it."
        )
    return configured
