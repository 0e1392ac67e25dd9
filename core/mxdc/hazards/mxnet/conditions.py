"""Why a fault shows in some forms of an operator and not in others.

The conditions come from MXNet's source. The measuring tool tests each against the forms, and records how well it fits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import CSR, Spec
from mxdc.ir.shapes import UNKNOWN


class Use(NamedTuple):
    """An operator as one node uses it."""

    op: Any
    specs: Sequence[Spec]  # of its inputs, and then of its outputs
    training: bool
    arriving: Sequence[bool]  # by visible output, whether a gradient reaches it


class Condition(NamedTuple):
    operators: Sequence[str]
    when: str  # the table rows that it may explain
    text: str  # follows the operator's name in a sentence
    holds: Callable[[Use], object]


def _averages_several(use: Use) -> bool:
    return use.specs[0].shape != use.specs[1].shape and _size(use.specs[0]) != _size(use.specs[1])


def _size(spec: Spec) -> object:
    return spec.shape if UNKNOWN in spec.shape else spec.nbytes


def _differentiates_statistics(use: Use) -> bool:
    uses_stored = use.op.modal and (not use.training or use.op.use_global_stats)
    return any(use.arriving[1:]) and not uses_stored


def _broadcasts_inner_axis(use: Use) -> bool:
    batch = use.specs[2].shape[:-2]
    if not batch:
        return False
    left = ((1,) * len(batch) + use.specs[0].shape[:-2])[-len(batch) :]
    stretched = [axis for axis, size in enumerate(left) if size == 1 and batch[axis] != 1]
    return any(size is UNKNOWN or size > 1 for axis in stretched for size in left[:axis])


def _miscounts_overhang(use: Use) -> bool:
    """oneDNN cannot average windows that overhang, but backward tests for that with the output's size."""
    op = use.op
    is_full_average = op.pool_type == "avg" and op.pooling_convention == "full" and not op.global_pool
    counts_padding = op.count_include_pad is not False and not op.channels_last
    sizes = use.specs[0].shape[2:]
    counts = use.specs[1].shape[2:]
    if not (is_full_average and counts_padding) or UNKNOWN in sizes:
        return False
    cuts_data = False
    output_overhangs = False
    for size, count, pad, kernel, step in zip(sizes, counts, op.pad, op.kernel, op.stride, strict=True):
        cuts_data |= (size + 2 * pad - kernel) % step != 0 and (count - 1) * step - pad < size
        output_overhangs |= (count + 2 * pad - kernel) % step != 0
    return cuts_data and not output_overhangs


def _predicts_maxima(use: Use) -> bool:
    return use.op.pool_type == "max" and not use.training and not use.op.channels_last


def _is_pointwise(use: Use) -> bool:
    return set(use.op.kernel) == set(use.op.stride) == {1} and not any(use.op.pad)


def _is_matrix_norm(use: Use) -> bool:
    return use.op.flag not in (-2, 1, 2) and len(use.op.axes(use.specs[0].ndim)) == 2


def _einsum_operands(use: Use) -> list[str]:
    operands: list[str] = use.op.subscripts.replace(" ", "").partition("->")[0].split(",")
    return operands


def _repeats_a_letter(use: Use) -> bool:
    return any(term.count(letter) > 1 for term in _einsum_operands(use) for letter in term if letter != ".")


def _broadcasts_an_operand(use: Use) -> bool:
    shapes = [spec.shape for spec, term in zip(use.specs, _einsum_operands(use), strict=False) if "..." in term]
    return len(shapes) > 1 and any(1 in shape for shape in shapes)


_NORMS = ("BatchNorm", "BatchNorm_v1", "LayerNorm", "GroupNorm", "_contrib_SyncBatchNorm")

CONDITIONS = {
    "several values": Condition(("mean", "_npi_mean"), "add", "over more than one value", _averages_several),
    "fixed gamma": Condition(
        ("BatchNorm", "_contrib_BatchNormWithReLU"), "add", "with fix_gamma", lambda use: use.op.fix_gamma
    ),
    "statistics": Condition(_NORMS, "always", "when a gradient reaches its statistics", _differentiates_statistics),
    "predicting": Condition(("_contrib_BatchNormWithReLU",), "always", "in predict mode", lambda use: not use.training),
    "selu": Condition(("LeakyReLU",), "always", "as selu", lambda use: use.op.act_type == "selu"),
    "rrelu": Condition(
        ("LeakyReLU",),
        "always",
        "as rrelu in predict mode",
        lambda use: use.op.act_type == "rrelu" and not use.training,
    ),
    "negative slope": Condition(
        ("LeakyReLU",), "always", "with a negative slope", lambda use: use.op.act_type == "leaky" and use.op.slope < 0
    ),
    "pointwise": Condition(("Convolution",), "add", "with a kernel of one value", _is_pointwise),
    "maxima": Condition(("Pooling",), "always", "of maxima in predict mode", _predicts_maxima),
    "overhang": Condition(
        ("Pooling",), "always", "of averages whose last window overhangs, at some sizes", _miscounts_overhang
    ),
    "instances": Condition(
        ("SoftmaxActivation",),
        "always",
        "with mode=instance on more than two dimensions",
        lambda use: use.op.mode == "instance" and use.specs[0].ndim > 2,
    ),
    "rnn_relu": Condition(("RNN",), "always", "as rnn_relu", lambda use: use.op.mode == "rnn_relu"),
    "deep rnn_tanh": Condition(
        ("RNN",),
        "always",
        "as rnn_tanh with three or more layers",
        lambda use: use.op.mode == "rnn_tanh" and use.op.num_layers >= 3,
    ),
    "converts boxes": Condition(
        ("_contrib_box_nms",), "always", "between two formats", lambda use: use.op.in_format != use.op.out_format
    ),
    "inner batch axis": Condition(
        ("_npi_matmul",), "always", "with a left operand broadcast along an inner batch axis", _broadcasts_inner_axis
    ),
    "matrix norm": Condition(("_npi_norm",), "always", "as a matrix norm of order 1 or 2", _is_matrix_norm),
    "quarter turn": Condition(("_npi_rot90",), "always", "by an odd number of turns", lambda use: use.op.k % 2),
    "diagonal": Condition(("_npi_einsum",), "always", "with a letter twice in one operand", _repeats_a_letter),
    "stretched operand": Condition(("_npi_einsum",), "always", "with a broadcast operand", _broadcasts_an_operand),
    "stacked matrices": Condition(
        ("_npi_dot",),
        "add",
        "with a right operand of three or more dimensions",
        lambda use: use.specs[0].ndim > 0 and use.specs[1].ndim > 2,
    ),
    "no lengths": Condition(
        ("SequenceLast",),
        "",
        "without lengths, which it then takes from stale memory,",
        lambda use: not use.op.use_sequence_length,
    ),
    "csr operand": Condition(("dot",), "", "for a csr operand", lambda use: CSR in (spec.stype for spec in use.specs)),
    "unbroadcast": Condition(("_npi_where_rscalar",), "", "in 1.x, if the array is not broadcast,", lambda use: True),
    "split block": Condition(
        ("Concat",), "", "with a join inside a block of 8 channels, or with AVX-512 of 16,", lambda use: True
    ),
    "unweighted": Condition(("_npi_average",), "shared", "without weights", lambda use: not use.op.weighted),
    "first axis": Condition(
        ("take",), "without", "along the first axis", lambda use: use.op.axis in (0, -use.specs[0].ndim)
    ),
}
