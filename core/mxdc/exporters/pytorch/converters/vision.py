"""Boxes, regions and image transforms."""

from __future__ import annotations

from mxdc.exporters.pytorch.draft import Operand, Unwritable
from mxdc.exporters.pytorch.registry import Site, writes
from mxdc.exporters.pytorch.spelling import call, number, tuple_of, unless
from mxdc.ops.vision.image_resizing import LINEAR


def _listed(numbers: list[float]) -> str:
    return f"[{', '.join(map(number, numbers))}]"


@writes("_contrib_box_nms", floats_only=True)
def box_nms(site: Site, x: Operand) -> str:
    op = site.op
    if "center" in (op.in_format, op.out_format):
        raise Unwritable("has boxes in the format `center`")
    if op.topk == 0:
        return str(x)
    has_classes = op.id_index >= 0
    return call(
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


@writes("_contrib_box_decode", floats_only=True)
def box_decode(site: Site, offsets: Operand, anchors: Operand) -> str:
    op = site.op
    centred = str(anchors)
    if op.format == "corner":
        low, high = site.unpack(f"{anchors}.split(2, dim=-1)", 2)
        centred = site.let("anchors", f"torch.cat([({low} + {high}) / 2, {high} - {low}], dim=-1)")
    stds = _listed([op.std0, op.std1, op.std2, op.std3])
    return call("box_decode", offsets, centred, stds=stds, clip=number(op.clip) if op.clip > 0 else None)


@writes("_contrib_ROIAlign", floats_only=True)
def roi_align(site: Site, x: Operand, rois: Operand) -> str:
    op = site.op
    if op.position_sensitive:
        raise Unwritable("has `position_sensitive`")
    size = tuple_of(site.shape[2:])
    return call("roi_align", x, rois, size, scale=number(op.spatial_scale), samples=op.sample_ratio, aligned=op.aligned)


@writes("_image_to_tensor")
def to_tensor(site: Site, x: Operand) -> str:
    return f"{x.to(site.dtype)}.movedim(-1, -3) / 255"


@writes("_image_normalize", floats_only=True)
def normalize(site: Site, x: Operand) -> str:
    channels = x.size(-3)
    mean, std = (f"{x}.new_tensor({_listed(each[:channels])})[:, None, None]" for each in (site.op.mean, site.op.std))
    return f"({x} - {site.let('mean', mean)}) / {site.let('std', std)}"


@writes("_image_resize", floats_only=True)
def resize_image(site: Site, x: Operand) -> str:
    if site.op.interp != LINEAR or site.op.keep_ratio:
        raise Unwritable("exports only as a bilinear resize without `keep_ratio`")
    planes = f"{x}.movedim(-1, -3)" if x.ndim == 4 else f"{x}.movedim(-1, -3)[None]"
    resized = call("F.interpolate", planes, tuple_of(site.shape[-3:-1]), mode='"bilinear"')
    return f"{resized}.movedim(-3, -1)" if x.ndim == 4 else f"{resized}[0].movedim(-3, -1)"
