"""The one way in which an operator is applied: to symbols, or to arrays now, later, on the tape or in a recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mxdc.diagnostics import MxdcError, counted, did_you_mean
from mxdc.formats.legacy import initializer_of
from mxdc.frontend.engine import hybrid_traps
from mxdc.frontend.engine.device import Context
from mxdc.frontend.engine.errors import MXNetError, as_mxnet_error, operator_error
from mxdc.frontend.engine.nodes import Entry, LinkedNode, variable
from mxdc.frontend.engine.recording import refuse_autograd
from mxdc.frontend.engine.session import origin, session
from mxdc.frontend.engine.tape import OperatorStep, link_of, refuse_recorded_target, run_op
from mxdc.frontend.engine.tensor import BaseArray, BaseSymbol, dtype_name, symbol_of, wrap
from mxdc.frontend.engine.values import Contents, Pending
from mxdc.inference.infer import infer_call
from mxdc.ir.graph import Dialect
from mxdc.ops.base import registry
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError

USER_KEYS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")
_LONGEST_WAIT = 2000  # longer chains of pending calls are computed, to free what they hold


def user_attributes(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {f"__{key}__" if key in USER_KEYS else key: str(value) for key, value in attributes.items()}


def _text(key: str, value: Any) -> str:
    if type(value) in (int, float, bool, str) and not key.endswith("dtype"):  # a shortcut for the commonest cases
        return str(value)
    if value is not None and (key.endswith("dtype") or isinstance(value, type | np.dtype)):
        return value if value == "None" else dtype_name(value)
    if isinstance(value, np.ndarray | range):
        value = np.asarray(value).tolist()
    return f"[{', '.join(map(attribute_text, value))}]" if isinstance(value, list) else attribute_text(value)


def _counts_inputs(cls: type[Op]) -> bool:
    return cls.variadic or "num_args" in cls.attributes()


@lru_cache(maxsize=8192)
def _shared_op(
    name: str,
    given: tuple[tuple[str, str], ...],
    extra: tuple[tuple[str, str], ...],
    arity: int | None,
    dialect: Dialect,
) -> Op:
    text = {f"__{key}__" if key in USER_KEYS else key: value for key, value in given}
    cls = registry.find(f"Custom:{text.get('op_type')}" if name == "Custom" else name)
    if cls is None:
        raise MXNetError(f"mxdc has no operator `{text.get('op_type', name)}`")
    known = cls.attributes()
    for key in [key for key, value in text.items() if value == "None"]:
        if key not in known or not known[key].expects.endswith("or None") or key == "use_length":
            del text[key]  # None asks for the default
    if _counts_inputs(cls) and "num_outputs" not in known and "num_arrays" not in known:
        text.setdefault("num_args", str(arity))
    is_own_spelling = name == "Custom" or name.startswith(("_np_", "_npi_")) or cls.name.startswith("_np")
    op = cls(text | dict(extra), arity, dialect, name if is_own_spelling else cls.name)
    if known:
        for key in op.unknown_keys():
            if key in text:
                raise MXNetError(f"Cannot find argument '{key}' of {name}", help=did_you_mean(key, known))
    return op


def make_op(
    name: str,
    attributes: Mapping[str, Any],
    arity: int | None,
    numpy: bool = False,
    extra: Mapping[str, str] | None = None,
) -> Op:
    """`extra` holds the user's own annotations, which the operator does not read."""
    given = tuple([(key, _text(key, value)) for key, value in attributes.items()])
    try:
        return _shared_op(name, given, tuple(extra.items()) if extra else (), arity, session.dialect(numpy))
    except OpError as error:
        raise as_mxnet_error(error, name) from None


def _placed(op: Op, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """The inputs in the operator's order, with None for those not given."""
    if len(inputs) + len(named) > len(op.inputs):
        takes = f"{counted(len(op.inputs), 'input')} ({', '.join(op.inputs)})"
        raise MXNetError(f"{op.spelling} takes {takes} with these attributes, but got {len(inputs) + len(named)}")
    slots = [*inputs, *(named.get(name) for name in op.inputs[len(inputs) :])]
    for name, value in named.items():
        if name in op.inputs[: len(inputs)]:
            raise MXNetError(f"{op.spelling} got its input `{name}` twice")
        if name not in op.inputs:
            if name not in ("data", "a", "b", "x", "y", "lhs", "rhs", "A", "B", "array", "indices", "index"):
                raise MXNetError(f"{op.spelling} has no input `{name}`", help=f"its inputs are {', '.join(op.inputs)}")
            slots[next(index for index, slot in enumerate(slots) if slot is None)] = value
    return slots


def invoke(
    operator: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any] | None = None,
    *,
    named: Mapping[str, Any] | None = None,
    name: str | None = None,
    out: Any = None,
    numpy: bool | None = None,
    symbolic: bool | None = None,
    device: Context | None = None,
    annotations: Mapping[str, Any] | None = None,
    hint: str | None = None,
) -> Any:
    """Return an array, a list of arrays or a symbol. The kind follows the inputs, or else `numpy` and `symbolic`."""
    given = [value for value in (*inputs, *(named or {}).values()) if value is not None]
    if given:
        symbolic = isinstance(given[0], BaseSymbol)
        for value in given:
            if not isinstance(value, BaseSymbol if symbolic else BaseArray):
                kind = "Symbol" if symbolic else "NDArray"
                raise TypeError(f"every input of {operator} must be of type {kind}, but one is {type(value).__name__}")
    if numpy is None:
        numpy = bool(given) and given[0]._numpy
    hint = hint or operator.lower().removeprefix("_npi_").removeprefix("_npx_").removeprefix("_np_")
    if symbolic:
        if out is not None:
            hybrid_traps.writes_into_symbol()
        extra = session.attributes | user_attributes(annotations or {})
        cls = registry.find(operator)
        arity = len(given) if cls is not None and _counts_inputs(cls) else None
        op = make_op(operator, attributes or {}, arity, numpy, extra)
        if arity is None and len(given) > len(op.inputs):
            op = make_op(operator, attributes or {}, len(given), numpy, extra)
        slots = _placed(op, _without_trailing_none(inputs), named or {})
        return symbol_of(_compose(op, session.names.get(name, hint), slots), numpy)
    op = make_op(operator, attributes or {}, len(given), numpy)
    if named or len(given) != len(op.inputs):
        given = _placed(op, [value for value in inputs if value is not None], named or {})
        if missing := [slot for slot, value in zip(op.inputs, given, strict=True) if value is None]:
            raise MXNetError(f"{operator} lacks its input `{missing[0]}`", help=f"it takes {', '.join(op.inputs)}")
    if out is not None:
        return _apply_into(out, op, given, name, hint)
    results = apply(op, given, name, hint, numpy, device)
    return results[0] if len(results) == 1 else results


def _without_trailing_none(inputs: Sequence[Any]) -> Sequence[Any]:
    count = len(inputs)
    while count and inputs[count - 1] is None:
        count -= 1
    return inputs[:count]


def _compose(op: Op, name: str, slots: Sequence[BaseSymbol | None]) -> list[Entry]:
    """An input that was left out becomes a variable named after the node."""
    inherited = {key: value for key, value in op.text.items() if key.startswith("__")}
    entries = []
    for slot, symbol in zip(op.inputs, slots, strict=True):
        entries.append((variable(f"{name}_{slot}", inherited), 0) if symbol is None else symbol._entry)
        node = entries[-1][0]
        initial = initializer_of(op, slot)
        if initial and node.op.is_variable and node.source is None and "__init__" not in node.op.text:
            node.op = node.op.with_text({"__init__": initial})
    return LinkedNode(op, name, entries, origin()).visible()


@lru_cache(maxsize=4096)
def _in_mode(op: Op, training: bool) -> Op:
    """Give the operator the stream that it would get in a graph of its own, as in a second derivative."""
    return op.in_mode(training, len(op.inputs))


def runs_users_code(op: Op) -> bool:
    return not op.is_built_in or any(runs_users_code(inner) for graph in op.subgraphs for inner in graph.ops)


def should_wait(inputs: Sequence[BaseArray], has_side_effects: bool) -> bool:
    """Under tracing a block's work is deferred, so that a script that only builds a model computes nothing."""
    if session.deferring:
        return True
    if has_side_effects:
        return False
    depth = max([source.depth for array in inputs if (source := array._cell.value.source) is not None], default=0)
    return depth < _LONGEST_WAIT and (depth > 0 or (session.block is not None and session.catalogue is not None))


def add_to_backlog(pending: Pending, inputs: Sequence[BaseArray]) -> None:
    if not session.deferring:
        session.backlog.add(pending, [array._cell for array in inputs])


def _computed_now(op: Op, inputs: Sequence[BaseArray], key: tuple[int, ...]) -> list[Contents] | None:
    """Return None if a block's operator fails. As in MXNet, the error is raised when the result is read."""
    try:
        with np.errstate(all="ignore"):
            return [Contents(result) for result in run_op(op, [array._data() for array in inputs], key)]
    except (MxdcError, OpError):
        if session.block is None:
            raise
        return None


def is_taped(inputs: Sequence[BaseArray]) -> bool:
    return session.recording and any(map(link_of, inputs))


def apply(
    op: Op, inputs: Sequence[BaseArray], name: str | None, hint: str, numpy: bool, device: Context | None = None
) -> list[Any]:
    recorder = session.recorder
    if recorder is not None and recorder.deferred:
        refuse_autograd()
    running = _in_mode(op, session.training) if op.modal or op.random else op
    key = session.next_key() if running.random else (0,)
    taped = is_taped(inputs)
    segment = session.segment
    try:
        values = joined = segment.defer(running, inputs, key) if segment is not None and taped else None
        if values is None:
            if segment is not None:
                segment.before_reading(inputs)
            values = None if should_wait(inputs, runs_users_code(op)) else _computed_now(running, inputs, key)
        if values is None:
            shapes, dtypes, stypes, _ = infer_call(running, tuple([array._spec for array in inputs]))
            pending = Pending([array._snapshot() for array in inputs], partial(run_op, running, key=key), op.spelling)
            add_to_backlog(pending, inputs)
            values = [
                Contents.awaiting(pending, i, *facts)
                for i, facts in enumerate(zip(shapes, dtypes, stypes, strict=True))
            ]
    except (MxdcError, OpError) as error:
        raise operator_error(error, op.spelling, (array._spec for array in inputs)) from None
    device = device or (inputs[0]._device if inputs else None)
    outputs = [wrap(value, numpy, device) for value in values[: op.visible_outputs]]
    if taped:
        step = OperatorStep(running, inputs, key, session.training)
        step.attach(values, outputs)
        if segment is not None and joined:
            segment.add(step, outputs)
    if recorder is not None:
        recorder.add(op, session.names.get(name, hint), inputs, outputs)
    return outputs


def check_writable(target: BaseArray) -> None:
    if session.recorder is not None:
        session.recorder.before_write(target)
    if session.recording:
        refuse_recorded_target(target)


def _apply_into(out: Any, op: Op, inputs: Sequence[BaseArray], name: str | None, hint: str) -> Any:
    targets = [out] if isinstance(out, BaseArray) else list(out)
    for target in targets:
        check_writable(target)
    recorder = session.recorder
    if recorder is not None and recorder.deferred and not any(map(recorder.find, inputs)):
        recorder = None  # work on arrays from outside is not part of the recording
    with session.using(recorder=recorder):
        for target, result in zip(targets, apply(op, inputs, name, hint, targets[0]._numpy), strict=True):
            overwrite(target, result)
    return out


def overwrite(target: BaseArray, source: BaseArray) -> None:
    """Give `target` the contents and the history of `source`."""
    if source.shape != target.shape and not source.size == target.size == 1:
        raise MXNetError(f"cannot write a result of the shape {source.shape} into an array of the shape {target.shape}")
    if session.deferring and target._window is None and source._spec == target._spec:
        target._cell.value = source._snapshot()
    else:
        data = source._snapshot().get()
        target._store(data if source.shape == target.shape else data.reshape(target.shape))
    if session.recording and link_of(source) is not None:
        target._link = source._link
    if session.recorder is not None:
        session.recorder.bind([target], [session.recorder.entry(source)])


def call(operator: str, /, *inputs: Any, **attributes: Any) -> Any:
    """A short form of `invoke`, for the stand-in's own use."""
    return invoke(operator, inputs, attributes)


def is_tracked(*arrays: Any) -> bool:
    """Tell whether work on these arrays must go through operators, so that a tape or a recording sees it."""
    return session.recorder is not None or is_taped([array for array in arrays if isinstance(array, BaseArray)])


forget_operators = _shared_op.cache_clear  # for when a script defines an operator again
