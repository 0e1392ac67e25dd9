"""How `Swish` is written to PyTorch. Load swish.py first."""

from mxdc import Operand, TorchCall, converts_to_torch


@converts_to_torch("Swish", floats_only=True)
def swish(call: TorchCall, data: Operand) -> str:
    return f"{data} * torch.sigmoid({data} * {call.op.beta})"
