"""Operators whose gradient in MXNet disagrees with central differences. Ours follows the mathematics."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import CSR, Spec
from mxdc.diagnostics import quoted
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.base.backward import Backward
from mxdc.planning.plan import NULL


class _Flaw(NamedTuple):
    effect: str
    # Given the forward operator, the specs of its inputs and outputs, and which inputs' gradients are needed.
    applies: Callable[[Any, Sequence[Spec], Sequence[bool]], object] = lambda op, specs, wanted: True
    help: str = "take this gradient from mxdc"


def _broadcast_inside(op: Any, specs: Sequence[Spec], wanted: Sequence[bool]) -> bool:
    batch = specs[2].shape[:-2]
    left = ((1,) * len(batch) + specs[0].shape[:-2])[-len(batch) :] if batch else ()
    stretched = [axis for axis, size in enumerate(left) if size == 1 and batch[axis] != 1]
    return wanted[0] and any(size is UNKNOWN or size > 1 for axis in stretched for size in left[:axis])


def _condition_reads_alone(op: Any, specs: Sequence[Spec], wanted: Sequence[bool]) -> bool:
    return any(source not in op.wiring[1] or wanted[source] for source in op.wiring[0])


def _holds_cond(op: Any, specs: Sequence[Spec], wanted: Sequence[bool]) -> bool:
    return any(node.op.name == "_cond" for graph in op.subgraphs for _, node in graph.walk())


def _miscounts_overhang(op: Any, specs: Sequence[Spec], wanted: Sequence[bool]) -> bool:
    """oneDNN may not average windows that overhang, but backward asks that of the output's size, not the input's."""
    is_full_average = op.pool_type == "avg" and op.pooling_convention == "full" and not op.global_pool
    counts_padding = op.count_include_pad is not False and specs[0].dtype == "float32" and not op.channels_last
    sizes, counts = specs[0].shape[2:], specs[1].shape[2:]
    if not (is_full_average and counts_padding) or UNKNOWN in sizes:
        return False
    cuts_data = output_overhangs = False
    for size, count, pad, kernel, step in zip(sizes, counts, op.pad, op.kernel, op.stride, strict=True):
        cuts_data |= (size + 2 * pad - kernel) % step != 0 and (count - 1) * step - pad < size
        output_overhangs |= (count + 2 * pad - kernel) % step != 0
    return cuts_data and not output_overhangs


_ALL_ZERO = [_Flaw("is all zero in 2.0")]
_FLAWS: dict[str, list[_Flaw]] = {
    "_npi_var": _ALL_ZERO,
    "_npi_std": _ALL_ZERO,
    "_npi_repeats": _ALL_ZERO,
    "_npi_matmul": [
        _Flaw(
            "is wrong in 2.0 for a left operand broadcast along an inner batch axis",
            _broadcast_inside,
            "broadcast it first",
        )
    ],
    "_image_flip_left_right": [_Flaw("is wrong in 1.9.1 (2.0 was not tried)", help="use `reverse`")],
    "_image_flip_top_bottom": [_Flaw("is wrong in 1.9.1 (2.0 was not tried)", help="use `reverse`")],
    **dict.fromkeys(("_npi_eig", "_npi_eigh", "_npi_eigvals", "_npi_eigvalsh", "_npi_pinv", "_npi_lstsq"), _ALL_ZERO),
    **dict.fromkeys(
        ("_npi_atleast_1d", "_npi_atleast_2d", "_npi_atleast_3d", "_npi_percentile", "_npi_interp"), _ALL_ZERO
    ),
    **dict.fromkeys(("_npi_unique", "_npi_bincount"), _ALL_ZERO),
    "_npi_rarctan2_scalar": [_Flaw("is wrong in 2.0", help="make the number an array")],
    "_npi_norm": [
        _Flaw(
            "is wrong in 2.0 for a matrix norm of order 1 or 2",
            lambda op, specs, wanted: op.flag not in (-2, 1, 2) and len(op.axes(specs[0].ndim)) == 2,
        )
    ],
    "_npi_rot90": [_Flaw("is wrong in 2.0", help="use `transpose` and `flip`")],
    "SoftmaxActivation": [
        _Flaw(
            "is wrong in 1.9.1 with mode=instance on more than two dimensions (2.0 was not tried)",
            lambda op, specs, wanted: op.mode == "instance" and specs[0].ndim > 2,
            "flatten first, or use `softmax`",
        )
    ],
    "RNN": [
        _Flaw(
            "is off by about 13% in 1.9.1 for rnn_tanh with three or more layers (2.0 was not tried)",
            lambda op, specs, wanted: op.mode == "rnn_tanh" and op.num_layers >= 3 and wanted[1],
            "stack RNN operators of at most two layers",
        ),
        _Flaw(
            "is wrong in 1.9.1 for rnn_relu (2.0 was not tried)",
            lambda op, specs, wanted: op.mode == "rnn_relu",
            "unroll an RNNCell",
        ),
    ],
    "LeakyReLU": [
        _Flaw(
            "is wrong in 1.9.1 and 2.0 for prelu's slope, when its data gets a gradient too",
            lambda op, specs, wanted: op.act_type == "prelu" and all(wanted),
            "write it as relu(x) - slope * relu(-x)",
        ),
        _Flaw(
            "is off by up to 8% in 1.9.1 and 2.0 for selu",
            lambda op, specs, wanted: op.act_type == "selu",
            "write selu with `elu` and a scale",
        ),
    ],
    "Pooling": [
        _Flaw(
            "is too small at the edges in 1.9.1 and 2.0 with oneDNN, for averages of this size under the convention "
            "`full`",
            _miscounts_overhang,
            "pad the input so that the last window fits, or compute in float64",
        )
    ],
    "SequenceLast": [
        _Flaw(
            "takes its lengths from stale memory in 1.9.1 and 2.0 if none are given, so under autograd or in a "
            "CachedOp the gradient is lost or the process crashes",
            lambda op, specs, wanted: not op.use_sequence_length,
            "give the lengths, or take the last step with `slice_axis`",
        )
    ],
    "dot": [
        _Flaw(
            "is never written in 1.9.1 for a csr operand (2.0 was not tried)",
            lambda op, specs, wanted: any(
                spec.stype == CSR and needed for spec, needed in zip(specs, wanted, strict=False)
            ),
            "give that operand the req null, or make it dense",
        )
    ],
    "_while_loop": [
        _Flaw(
            "is garbage in 1.9.1 when only some of the inputs' gradients are wanted (2.0 was not tried)",
            lambda op, specs, wanted: not all(wanted),
            "give all of the loop's inputs the req write",
        ),
        _Flaw(
            "raises in 1.9.1 when the condition alone uses an input, or reads a differentiated value (2.0 was "
            "not tried)",
            _condition_reads_alone,
        ),
    ],
    "_cond": [_Flaw("raises in 1.9.1 for one `_cond` inside another (2.0 was not tried)", _holds_cond)],
}


@rule(
    "wrong-gradient",
    "warning",
    """
    A requested gradient passes through an operator whose backward is wrong in MXNet.

    These were measured against central differences on the Linux CPU wheels: FullyConnected with a frozen weight and a
    trained bias, average Pooling whose last window overhangs, SequenceLast without lengths, the image flips,
    SoftmaxActivation beyond two dimensions, RNN as rnn_relu or as deep rnn_tanh, prelu, selu, dot for a csr operand,
    _while_loop, nested _cond, and numpy's var, std, repeat, matmul with inner broadcasting, eig, pinv, lstsq, matrix
    norms, atleast, percentile, interp, unique, bincount, rot90 and arctan2 of a number. Predictions are not affected,
    and mxdc computes the true gradient.

    Example:
        y = LeakyReLU(dense(x), act_type="selu")
    """,
)
def wrong_gradient(subject: Subject) -> Iterator[Found]:
    paths: dict[tuple[str, _Flaw], list[str]] = {}
    for path, plan, node in subject.backward_nodes:
        if isinstance(node.op, Backward):
            wanted = [plan.reqs[entry] != NULL for entry in node.outputs]
            for flaw in _FLAWS.get(node.op.forward.name, ()):
                if flaw.applies(node.op.forward, node.op.specs, wanted):
                    paths.setdefault((node.op.forward.name, flaw), []).append(path)
    frozen = _Flaw(
        "leaves the bias's gradient unwritten when the weight's req is null, in 1.9.1 and 2.0 with oneDNN",
        help="give the weight the req write, with an lr_mult of 0",
    )
    for fault in subject.faults:
        if fault.kind == "bias-skipped":
            maker = subject.mxnet.graph.producers[fault.entry]
            paths.setdefault(("FullyConnected", frozen), []).append(subject.mxnet.forward_of[maker.index].name)
    for (name, flaw), nodes in paths.items():
        yield Found(nodes[::-1], f"MXNet's backward of {name} ({quoted(nodes[::-1], 3)}) {flaw.effect}", flaw.help)
