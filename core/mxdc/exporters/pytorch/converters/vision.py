"""Image transforms, warping and windows."""

from __future__ import annotations

from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, list_of_reals, tuple_of
from mxdc.exporters.registry import Refusal
from mxdc.ops.common.windows import Window
from mxdc.ops.vision.image_resizing import LINEAR
from mxdc.ops.vision.images import Flip, FlipLeftRight, FlipTopBottom, ImageCrop, ImageResize, Normalize
from mxdc.ops.vision.patches import ColumnsToImage, ImageToColumns
from mxdc.ops.vision.warping import Affine, Correlation, GridGenerator, SpatialTransformer


@converts("_image_to_tensor")
def to_tensor(call: Call, x: Operand) -> str:
    return f"{x.to(call.dtype)}.movedim(-1, -3) / 255"


@converts(Normalize, floats_only=True)
def normalize(call: Call[Normalize], x: Operand) -> str:
    channels = x.size(-3)
    mean, std = (
        f"torch.tensor({list_of_reals(each[:channels])}, dtype={x}.dtype, device={x}.device)[:, None, None]"
        for each in (call.op.mean, call.op.std)
    )
    return f"({x} - {call.let('mean', mean)}) / {call.let('std', std)}"


@converts(ImageResize, floats_only=True)
def resize_image(call: Call[ImageResize], x: Operand) -> str:
    if call.op.interp != LINEAR or call.op.keep_ratio:
        raise Refusal("exports only as a bilinear resize without `keep_ratio`")
    planes = f"{x}.movedim(-1, -3)" if x.ndim == 4 else f"{x}.movedim(-1, -3)[None]"
    resized = call_of("F.interpolate", planes, tuple_of(call.shape[-3:-1]), mode='"bilinear"')
    return f"{resized}.movedim(-3, -1)" if x.ndim == 4 else f"{resized}[0].movedim(-3, -1)"


@converts(ImageCrop)
def crop_image(call: Call[ImageCrop], x: Operand) -> str:
    op = call.op
    return f"{x}[..., {op.y}:{op.y + op.height}, {op.x}:{op.x + op.width}, :]"


@converts(FlipLeftRight, FlipTopBottom)
def flip_image(call: Call[Flip], x: Operand) -> str:
    return f"{x}.flip({call.op.axis})"


def _affine_grid(op: Affine, theta: Operand) -> str:
    size = [theta.dims[0], 1, *op.target_shape]
    return f"F.affine_grid({theta}.reshape(-1, 2, 3), [{', '.join(map(str, size))}], align_corners=True)"


@converts(GridGenerator, floats_only=True)
def grid(call: Call[GridGenerator], x: Operand) -> str:
    return f"{_affine_grid(call.op, x)}.movedim(-1, 1)" if call.op.transform_type == "affine" else f"flow_grid({x})"


@converts("BilinearSampler", floats_only=True)
def sample(call: Call, x: Operand, grid: Operand) -> str:
    return f"F.grid_sample({x}, {grid}.movedim(1, -1), align_corners=True)"


@converts(SpatialTransformer, floats_only=True)
def spatial_transformer(call: Call[SpatialTransformer], x: Operand, theta: Operand) -> str:
    return f"F.grid_sample({x}, {call.let('grid', _affine_grid(call.op, theta))}, align_corners=True)"


@converts(Correlation, floats_only=True)
def correlation(call: Call[Correlation], a: Operand, b: Operand) -> str:
    op = call.op
    options = {"reach": op.max_displacement, "step": op.stride2, "pad": op.pad_size, "multiply": op.is_multiply}
    by_pixel = call.let("pixels", call_of("correlation", a, b, **options))
    return f"F.avg_pool2d({by_pixel}, {op.kernel_size}, {op.stride1})"


def _window_arguments(window: Window) -> list[list[int]]:
    if len(window.kernel) != 2:
        raise Refusal("exports for images only")
    return [list(each) for each in (window.kernel, window.dilate, window.pad, window.stride)]


@converts(ImageToColumns, floats_only=True)
def to_columns(call: Call[ImageToColumns], x: Operand) -> str:
    return call_of("F.unfold", x, *_window_arguments(call.op.window))


@converts(ColumnsToImage, floats_only=True)
def from_columns(call: Call[ColumnsToImage], x: Operand) -> str:
    return call_of("F.fold", x, list(call.op.output_size), *_window_arguments(call.op.window))
