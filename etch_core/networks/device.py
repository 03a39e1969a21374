"""Where a network runs. A flow names the device without importing torch."""

from typing import TYPE_CHECKING, Literal

from etch_core.errors import InputError

if TYPE_CHECKING:
    import torch

Device = Literal["auto", "cpu", "cuda"]


def choose_device(requested: Device) -> Literal["cpu", "cuda"]:
    import torch

    if requested == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"A GPU was asked for, but torch {torch.__version__} finds none here. Use --device cpu or auto."
        )
    return "cuda" if requested != "cpu" and torch.cuda.is_available() else "cpu"


def has_fast_bfloat16(device: "torch.device") -> bool:
    """Without the instructions, it is emulated and slower than float32."""
    import torch

    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
