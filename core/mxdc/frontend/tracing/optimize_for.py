"""`optimize_for`: a backend applied to a symbol, or to a block's program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from mxdc.arrays import DENSE, Array, Spec, spec_of, to_dense
from mxdc.frontend.arrays.symbol import split_variables
from mxdc.frontend.engine.catalogue import input_names
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.nodes import Entry, from_graph, to_graph
from mxdc.frontend.engine.tensor import BaseArray, array_of, as_shape, dtype_name
from mxdc.frontend.tracing.hybridize import HybridProgram
from mxdc.ir.graph import Graph
from mxdc.passes.backends.registry import apply_backend


def _apply(
    backend: str, graph: Graph, weights: Mapping[str, Array], options: Mapping[str, Any], specs: Mapping[str, Spec]
) -> tuple[Graph, Mapping[str, Array]]:
    text = {key: ",".join(map(str, v)) if isinstance(v, list | tuple) else str(v) for key, v in options.items()}
    with mxnet_errors():
        result = apply_backend(backend, graph, weights, text, dict(specs))
    return result.graph, result.weights


def _own(value: Array) -> Array:
    """Copy the array, since a backend may return a view of a weight."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _is_unchanged(old: Array | None, new: Array) -> bool:
    return old is not None and spec_of(old) == spec_of(new) and np.array_equal(to_dense(old), to_dense(new), True)


def optimize_program(
    program: HybridProgram,
    backend: str,
    options: Mapping[str, Any],
    arrays: Sequence[BaseArray],
    new_parameter: Callable[..., Any],
) -> HybridProgram:
    """A weight that the backend changed becomes a new parameter, so that the block can go back to its own."""
    sources = dict(zip((node.name for node in program.graph.arguments), program.sources, strict=True))
    weights = {name: parameter._array()._snapshot().get() for name, parameter in program.parameters().items()}
    specs = {name: arrays[source]._spec for name, source in sources.items() if isinstance(source, int)}
    graph, new_weights = _apply(backend, program.graph, weights, options, specs)
    states = {node.name for node in split_variables(graph)[1]}
    added = {}
    for name in (node.name for node in graph.arguments if node.name not in specs):
        if name not in new_weights:
            raise MXNetError(f"the backend `{backend}` added the variable `{name}`, but no value for it")
        value = new_weights[name]
        if not _is_unchanged(weights.get(name), value):
            req = sources[name].grad_req if name in sources else "null"
            sources[name] = added[name] = new_parameter(
                name, "null" if name in states else req, stype=spec_of(value).stype
            )
            added[name]._load_init(array_of(_own(value)), None, cast_dtype=True, dtype_source="saved")
        elif name in program.added:
            added[name] = program.added[name]
    function = GraphFunction(graph, program.function.static_alloc, program.function.static_shape)
    return HybridProgram(
        function,
        [sources[node.name] for node in graph.arguments],
        program.layout,
        program.only_for,
        program.backends + 1,
        added,
        program.calls_data,
    )


def optimize_symbol(
    heads: Sequence[Entry],
    backend: str,
    args: MutableMapping[str, Any] | None,
    aux: MutableMapping[str, Any] | None,
    shape_dict: Mapping[str, Any] | None = None,
    type_dict: Mapping[str, Any] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    skip_infer: bool = False,
    backend_opts: Mapping[str, Any] | None = None,
    device: Any = None,
    **options: Any,
) -> list[Entry]:
    before = to_graph(heads)
    given = {name: array for name, array in {**(args or {}), **(aux or {})}.items() if array is not None}
    inputs = input_names(heads)
    specs = {name: array._spec for name, array in given.items() if name in inputs} | {
        name: Spec(
            as_shape(shape), dtype_name((type_dict or {}).get(name, "float32")), (stype_dict or {}).get(name, DENSE)
        )
        for name, shape in (shape_dict or {}).items()
    }
    old_names = {node.name for node in before.variables}
    weights = {
        name: array._snapshot().get() for name, array in given.items() if name in old_names and name not in specs
    }
    graph, new_weights = _apply(
        backend, before, weights, {**(backend_opts or {}), **options}, {} if skip_infer else specs
    )
    changes = []
    for nodes, arrays, what in zip(split_variables(graph), (args, aux), ("args", "aux"), strict=True):
        for name in (node.name for node in nodes if node.name in new_weights):
            if not _is_unchanged(weights.get(name), new_weights[name]) or name not in (arrays or ()):
                if arrays is None:
                    raise MXNetError(f"the backend `{backend}` adds `{name}`, so optimize_for needs a dict as `{what}`")
                changes.append((arrays, name))
    for arrays, name in changes:
        arrays[name] = array_of(_own(new_weights[name]))
    for name in old_names.difference(node.name for node in graph.arguments):
        for arrays in filter(None, (args, aux)):
            arrays.pop(name, None)
    return from_graph(graph)
