"""Boxes, regions and image transforms."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, tuple_of, unless
from mxdc.exporters.registry import Refusal
from mxdc.ops.vision.boxes import BoxDecode, BoxNMS
from mxdc.ops.vision.image_resizing import LINEAR
from mxdc.ops.vision.images import ImageResize, Normalize
from mxdc.ops.vision.regions import ROIAlign


def _listed(numbers: Sequence[float]) -> str:
    return f"[{', '.join(map(number, numbers))}]"


@converts(BoxNMS, floats_only=True)
def box_nms(call: Call[BoxNMS], x: Operand) -> str:
    op = call.op
    if "center" in (op.in_format, op.out_format):
        raise Refusal("has boxes in the format `center`")
    if op.topk == 0:
        return str(x)
    has_classes = op.id_index >= 0
    return call_of(
        "box_nms",
        x,
        overlap=number(op.overlap_thresh),
        min_score=number(op.valid_thresh),
        topk=op.topk if op.topk > 0 else None,
        box_column=unless(op.coord_start, 2),
        score_column=unless(op.score_index, 1),
        class_column=op.id_index if has_classes else None,
        background=unless(op.background_id, -1),
        per_class=(has_classes and not op.force_suppress) or None,
    )


@converts(BoxDecode, floats_only=True)
def box_decode(call: Call[BoxDecode], offsets: Operand, anchors: Operand) -> str:
    op = call.op
    centred = str(anchors)
    if op.format == "corner":
        low, high = call.unpack(f"{anchors}.split(2, dim=-1)", 2)
        centred = call.let("anchors", f"torch.cat([({low} + {high}) / 2, {high} - {low}], dim=-1)")
    stds = _listed([op.std0, op.std1, op.std2, op.std3])
    return call_of("box_decode", offsets, centred, stds=stds, clip=number(op.clip) if op.clip > 0 else None)


@converts(ROIAlign, floats_only=True)
def roi_align(call: Call[ROIAlign], x: Operand, rois: Operand) -> str:
    op = call.op
    if op.position_sensitive:
        raise Refusal("has `position_sensitive`")
    size = tuple_of(call.shape[2:])
    return call_of(
        "roi_align", x, rois, size, scale=number(op.spatial_scale), samples=op.sample_ratio, aligned=op.aligned
    )


@converts("_image_to_tensor")
def to_tensor(call: Call, x: Operand) -> str:
    return f"{x.to(call.dtype)}.movedim(-1, -3) / 255"


@converts(Normalize, floats_only=True)
def normalize(call: Call[Normalize], x: Operand) -> str:
    channels = x.size(-3)
    mean, std = (f"{x}.new_tensor({_listed(each[:channels])})[:, None, None]" for each in (call.op.mean, call.op.std))
    return f"({x} - {call.let('mean', mean)}) / {call.let('std', std)}"


@converts(ImageResize, floats_only=True)
def resize_image(call: Call[ImageResize], x: Operand) -> str:
    if call.op.interp != LINEAR or call.op.keep_ratio:
        raise Refusal("exports only as a bilinear resize without `keep_ratio`")
    planes = f"{x}.movedim(-1, -3)" if x.ndim == 4 else f"{x}.movedim(-1, -3)[None]"
    resized = call_of("F.interpolate", planes, tuple_of(call.shape[-3:-1]), mode='"bilinear"')
    return f"{resized}.movedim(-3, -1)" if x.ndim == 4 else f"{resized}[0].movedim(-3, -1)"
