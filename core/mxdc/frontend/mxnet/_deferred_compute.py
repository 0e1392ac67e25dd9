"""Deferred compute: within `context()`, operators record nodes, and compute only what is read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from mxdc.frontend.arrays.symbol import Symbol
from mxdc.frontend.engine.catalogue import Binding, assemble, input_names
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.nodes import Entry, LinkedNode, substitute, variable, variables_of
from mxdc.frontend.engine.recording import Outside, Recorder, undeclared
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tensor import BaseArray
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.tracing.hybridize import binding_of_parameter


def _recorder() -> Recorder:
    session.uses_numpy()
    if session.recorder is not None and session.recorder.deferred:
        return session.recorder
    if session.scope_recorder is None:
        session.scope_recorder = Recorder(deferred=True)
    return session.scope_recorder


def is_deferred_compute() -> bool:
    return session.deferring


def set_deferred_compute(state: bool) -> bool:
    """Set the state, and return the previous one."""
    before = session.deferring
    if bool(state) != before:
        session.recorder = _recorder() if state else None
    return before


@contextmanager
def context(state: bool = True) -> Iterator[None]:
    recorder = _recorder()
    with session.using(recorder=recorder if state else None, names=session.scope_names):
        yield


def set_variable(arrays: Any, variables: Any) -> None:
    """Declare arrays as the inputs of a recording, each with a `mx.sym.var`."""
    recorder = _recorder()
    for array, symbol in zip(as_list(arrays), as_list(variables), strict=True):
        if len(symbol._heads) != 1 or not symbol._entry[0].op.is_variable:
            raise MXNetError("MXNDArraySetDeferredComputeVariable expects variables as input.", "use mx.sym.var(name)")
        if recorder.find(array) not in (None, symbol._entry):
            raise MXNetError(
                "The array is already associated with a different variable. You can call `clear` or use `detach()` "
                "to get an array without one."
            )
        recorder.bind([array], [symbol._entry])
        symbol._entry[0].declared = array._snapshot()


def get_symbol(output_arrays: Any, *, sym_cls: Any = Symbol, inputs: Mapping[str, BaseArray] | None = None) -> Any:
    """The graph of these arrays. `inputs` names arrays as variables: from outside, declared before, or computed."""
    recorder = _recorder()
    heads = []
    for array in as_list(output_arrays):
        if (entry := recorder.find(array)) is None:
            raise MXNetError(
                "output_arrays for GetDeferredComputeSymbol must have a deferred compute history associated with them.",
                help="compute them inside `with dc.context():`",
            )
        heads.append(entry)
    by_array = {id(array): _input(name, array) for name, array in (inputs or {}).items()}
    replacements: dict[Entry, Entry] = {
        entry: by_array[id(array)] for array in (inputs or {}).values() if (entry := recorder.find(array))
    }
    heads = substitute(heads, replacements)
    outside = [node for node in variables_of(heads) if isinstance(node.source, Outside)]
    found = {node: by_array.get(id(node.source.array)) or _parameter_entry(node.source.array) for node in outside}
    if missing := [node for node, entry in found.items() if entry is None]:
        raise undeclared(missing, "declare each with `set_variable` beforehand, or here: inputs={name: array}")
    heads = substitute(heads, {(node, 0): entry for node, entry in found.items() if entry})
    result = sym_cls(heads)
    if session.catalogue is not None and session.block is None:
        session.catalogue.add(result, result.name or "group", "recording", partial(_traced, heads))
    return result


def _input(name: str, array: BaseArray) -> Entry:
    node = variable(name)
    node.declared = array._snapshot()
    return node, 0


def _parameter_entry(array: BaseArray) -> Entry | None:
    entry: Entry | None = array._parameter and array._parameter.var()._entry
    return entry


def _traced(heads: list[Entry]) -> Any:
    inputs = input_names(heads)

    def binding(node: LinkedNode) -> Binding:
        if node.declared is None:
            return binding_of_parameter(node.source, {})
        return Binding(node.name, node.declared.spec, None if node.name in inputs else node.declared.get())

    return assemble(heads, binding)


def clear(arrays: Any) -> None:
    """Forget these arrays' history. Their values stay."""
    for array in as_list(arrays):
        array._recorded = None


__getattr__ = rest_of(__name__)
