"""Symbols: graphs under construction."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mxdc.arrays import DENSE, DTYPES, STYPES
from mxdc.diagnostics import quoted
from mxdc.formats.files import read_bytes
from mxdc.formats.symbol_reader import read_graph
from mxdc.formats.symbol_writer import graph_text
from mxdc.formats.writing import write_file
from mxdc.frontend.arrays import indexing
from mxdc.frontend.arrays.methods import ClassicMethods, NumpyMethods
from mxdc.frontend.engine import hybrid_traps
from mxdc.frontend.engine.errors import MXNetError, NotImplementedForSymbol, mxnet_errors
from mxdc.frontend.engine.invoke import USER_KEYS, call, user_attributes
from mxdc.frontend.engine.nodes import (
    LinkedNode,
    entry_name,
    from_graph,
    in_order,
    substitute,
    to_graph,
    variable,
    variables_of,
)
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import BaseSymbol, as_shape, dtype_name, symbol_of
from mxdc.inference.infer import infer_facts
from mxdc.inference.solving import Seeds
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import create
from mxdc.passes.backends.engines import without_delegations

_ONLY_FOR_ARRAYS = ("asnumpy", "asscalar", "backward", "wait_to_read", "copy", "as_in_context", "detach", "item")


def parse_shape(shape: Any) -> Shape | None:
    """A shape as scripts write it, where 0 (without numpy's shapes) or -1 is an unknown size."""
    sizes = None if shape is None else as_shape(shape)
    if sizes is None or not (sizes or session.np_shape):
        return None
    return tuple(UNKNOWN if size == -1 or (size == 0 and not session.np_shape) else size for size in sizes)


def script_shape(shape: Shape | None) -> Shape | None:
    if shape is None:
        return None if session.np_shape else ()
    return tuple(-int(session.np_shape) if size is UNKNOWN else size for size in shape)


def split_variables(graph: Graph) -> tuple[list[Node], list[Node]]:
    """Return the arguments and the auxiliary states."""
    roles = roles_by_place(graph)
    states = [node for node in graph.arguments if roles[node.entry] == "aux"]
    return [node for node in graph.arguments if roles[node.entry] != "aux"], states


def infer_by_name(graph: Graph, **given: Mapping[str, Any]) -> Facts:
    """`shapes`, `dtypes` and `stypes` are by variable name. Names that the graph lacks are ignored, as in MXNet."""
    seeds = Seeds.by_name(graph, given.get("shapes", {}), given.get("dtypes", {}), given.get("stypes", {}), "the call")
    with mxnet_errors():
        return infer_facts(graph, seeds, storage="stypes" in given)


def _as_far_as_mxnet_infers(graph: Graph, shapes: Sequence[Shape | None], given: Mapping[str, Any]) -> list[Any]:
    """MXNet's layers infer nothing, not even a bias's size, until the rank of their data is known."""
    table = list(shapes)
    stated = set(Seeds(graph).shapes) | {node.entry for node in graph.variables if node.name in given}
    for node in graph.nodes:
        if node.inputs and table[node.inputs[0]] is None:
            for entry in node.outputs:
                table[entry] = table[entry] if is_known(table[entry]) else None
            for entry in set(node.inputs[1:]) - stated:
                if graph.producers[entry].is_variable and len(graph.readers[entry]) == 1:
                    table[entry] = None
    return table


def annotated(op: Op, annotations: Mapping[str, str]) -> Op:
    with mxnet_errors():
        return create(op.spelling, {**op.text, **annotations}, len(op.inputs), op.dialect, op.subgraphs)


def without_origins(graph: Graph) -> Graph:
    builder = GraphBuilder(graph.dialect)
    for node in graph.nodes:
        builder.add(node.op, node.name, node.inputs)
    return builder.finish(graph.heads)


def _attributes(node: LinkedNode) -> dict[str, str]:
    text = {key: value for key, value in node.op.text.items() if key != "__origin__"}
    return text | {key: text[f"__{key}__"] for key in USER_KEYS if f"__{key}__" in text}


class Symbol(ClassicMethods, BaseSymbol, stype=DENSE):
    """The methods that run a symbol are added by `mxnet/symbol_methods.py`."""

    __module__ = "mxnet.symbol.symbol"
    __hash__ = object.__hash__

    def _like(self, heads: Sequence[Any]) -> Any:
        return symbol_of(heads, self._numpy)

    def _node(self) -> LinkedNode | None:
        return self._heads[0][0] if len({node for node, _ in self._heads}) == 1 else None

    @property
    def name(self) -> str | None:
        node = self._node()
        return None if node is None else node.name

    def __repr__(self) -> str:
        names = ", ".join(node.name for node, _ in self._heads)
        return f"<{type(self).__name__} {f'group [{names}]' if self.name is None else self.name}>"

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "context", "ctx"):
            raise AttributeError(
                f"'Symbol' object has no attribute '{name}'; in a hybridized block, write `forward(self, x)` in place "
                "of `hybrid_forward` to get arrays, or use operators such as `reshape_like` and `shape_array`"
            )
        if name in _ONLY_FOR_ARRAYS:
            return lambda *_, **__: self._only_for_arrays(name)
        return super().__getattr__(name)

    def _only_for_arrays(self, name: str) -> Any:
        raise NotImplementedForSymbol(f"Function {name} is not implemented for Symbol and only available in NDArray.")

    def __bool__(self) -> bool:
        return bool(self._only_for_arrays("__bool__"))

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),)

    def __copy__(self) -> Any:
        return self._like(from_graph(to_graph(self._heads)))

    def __deepcopy__(self, _: object) -> Any:
        return self.__copy__()

    def astype(self, dtype: Any, **_: Any) -> Any:
        return call("cast", self, dtype=dtype)

    def as_np_ndarray(self) -> Any:
        return symbol_of(self._heads, True)

    def as_nd_ndarray(self) -> Any:
        return symbol_of(self._heads, False)

    # ---- Parts

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[Any]:
        return (self._like([head]) for head in self._heads)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            hybrid_traps.indexes_symbol(len(self._heads))
        if isinstance(index, slice):
            return self._like(self._heads[index])
        if isinstance(index, str):
            matches = [head for head in self._heads if entry_name(head) == index]
            if len(matches) != 1:
                problem = "There are multiple outputs with name" if matches else "Cannot find output that matches name"
                raise ValueError(f'{problem} "{index}"')
            return self._like(matches)
        if not isinstance(index, int | np.integer):
            raise TypeError("Symbol only support integer index to fetch i-th output")
        return self._like([self._heads[index]])

    def __call__(self, *args: Any, name: str | None = None, **by_name: Any) -> Any:
        """Return a copy with other symbols in place of its variables."""
        heads = self.__copy__()._heads
        variables = variables_of(heads)
        if unknown := set(by_name).difference(node.name for node in variables):
            raise MXNetError(f"Keyword argument name {min(unknown)} not found among {self.list_arguments()}")
        if len(args) > len(variables):
            raise MXNetError(f"Incorrect number of arguments, requires {len(variables)}, provided {len(args)}")
        pairs = [*zip(variables, args, strict=False), *((v, by_name[v.name]) for v in variables if v.name in by_name)]
        heads = substitute(heads, {(node, 0): symbol._entry for node, symbol in pairs})
        if name is not None:
            heads[0][0].name = name
        return self._like(heads)

    def get_internals(self) -> Any:
        return self._like([entry for node in in_order(self._heads) for entry in node.visible()])

    def get_inputs(self) -> Any:
        return self._like([(node, 0) for node in variables_of(self._heads)])

    def get_children(self) -> Any:
        children = [entry for node in dict.fromkeys(node for node, _ in self._heads) for entry in node.inputs]
        return self._like(children) if children else None

    def list_inputs(self) -> list[str]:
        return [node.name for node in variables_of(self._heads)]

    def list_arguments(self) -> list[str]:
        return [node.name for node in split_variables(to_graph(self._heads))[0]]

    def list_auxiliary_states(self) -> list[str]:
        return [node.name for node in split_variables(to_graph(self._heads))[1]]

    def list_outputs(self) -> list[str]:
        return list(map(entry_name, self._heads))

    # ---- Attributes

    def attr(self, key: str) -> str | None:
        return self.list_attr().get(key)

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        if recursive:
            raise DeprecationWarning("Symbol.list_attr with recursive=True has been deprecated. Use attr_dict instead.")
        return _attributes(self._heads[0][0])

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: found for node in in_order(self._heads) if (found := _attributes(node))}

    def _set_attr(self, **attributes: str) -> None:
        node = self._heads[0][0]
        node.name = attributes.pop("name", node.name)
        node.op = annotated(node.op, user_attributes(attributes))

    # ---- Inference

    def _infer(
        self, kind: str, args: Sequence[Any], by_name: Mapping[str, Any], convert: Any, partial: bool = False
    ) -> list[list[Any]]:
        if args and by_name:
            raise ValueError(f"Can only specify known argument {kind} either by positional or kwargs way.")
        graph = to_graph(self._heads)
        arguments, states = split_variables(graph)
        given = {node.name: fact for node, fact in zip(arguments, args, strict=False)} | dict(by_name)
        if unknown := set(given).difference(node.name for node in graph.variables):
            candidates = quoted(node.name for node in arguments)
            raise MXNetError(f"Keyword argument name {min(unknown)} not found among {candidates}")
        known = {name: convert(fact) for name, fact in given.items() if fact is not None}
        table = getattr(infer_by_name(graph, **{kind: known}), kind)
        if partial:
            table = _as_far_as_mxnet_infers(graph, table, known)
        groups = [node.entry for node in arguments], graph.heads, [node.entry for node in states]
        return [[table[entry] for entry in entries] for entries in groups]

    def infer_shape(self, *args: Any, **shapes: Any) -> tuple[Any, ...]:
        groups = self._infer("shapes", args, shapes, parse_shape)
        if all(is_known(shape) for group in groups for shape in group):
            return tuple(groups)
        unknown = [name for name, shape in zip(self.list_arguments(), groups[0], strict=True) if not is_known(shape)]
        warnings.warn(f"Cannot decide shape for the following arguments: {', '.join(unknown[:10])}", stacklevel=2)
        return None, None, None

    def infer_shape_partial(self, *args: Any, **shapes: Any) -> tuple[Any, ...]:
        return tuple(list(map(script_shape, group)) for group in self._infer("shapes", args, shapes, parse_shape, True))

    def infer_type(self, *args: Any, **dtypes: Any) -> tuple[Any, ...]:
        groups = self._infer("dtypes", args, dtypes, dtype_name)
        if not (args or dtypes or Seeds(to_graph(self._heads)).dtypes):
            return None, None, None
        return tuple([np.dtype(name).type for name in group] for group in groups)

    def infer_type_partial(self, *args: Any, **dtypes: Any) -> tuple[Any, ...]:
        """An undecided dtype is None. Those are found by changing the dtype of the undecided variables."""
        graph = to_graph(self._heads)
        given = dict(zip(self.list_arguments(), args, strict=False)) | dtypes
        given = {name: dtype for name, dtype in given.items() if dtype is not None}
        found = self._infer("dtypes", (), given, dtype_name)
        free: dict[str, str] = {}
        for node in graph.variables:
            if node.name not in given and node.entry not in Seeds(graph).dtypes:
                with suppress(MXNetError):
                    self._infer("dtypes", (), given | free | {node.name: "float16"}, dtype_name)
                    free[node.name] = "float16"
        other = self._infer("dtypes", (), given | free, dtype_name)
        return tuple(
            [np.dtype(one).type if one == two else None for one, two in zip(*groups, strict=True)]
            for groups in zip(found, other, strict=True)
        )

    # ---- Files

    def tojson(self, remove_amp_cast: bool = True) -> str:
        return graph_text(without_origins(without_delegations(to_graph(self._heads))))

    def save(self, fname: str, remove_amp_cast: bool = True) -> None:
        with mxnet_errors():
            write_file(fname, self.tojson().encode())

    def debug_str(self) -> str:
        return "\n".join(
            f"Variable:{node.name}"
            if node.op.is_variable
            else f"Op:{node.op.spelling}, Name={node.name}, Inputs: {', '.join(map(entry_name, node.inputs))}"
            for node in in_order(self._heads)
        )


class _Symbol(NumpyMethods, Symbol, stype=DENSE):
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        return (Symbol if name in ("shape", "ndim", "size", *_ONLY_FOR_ARRAYS) else NumpyMethods).__getattr__(
            self, name
        )

    def __getitem__(self, index: Any) -> Any:
        if len(self._heads) > 1 or isinstance(index, str):
            return super().__getitem__(index)
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or isinstance(part, int | slice) for part in parts):
            raise IndexError("a symbol can be indexed only with integers, slices and None")
        return indexing.sliced(self, parts)


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    profiler_scope: str | None = None,
    **annotations: Any,
) -> Any:
    if not isinstance(name, str):
        raise TypeError("Expect a string for variable `name`")
    for key in annotations:
        if not (key.startswith("__") and key.endswith("__")) and key not in USER_KEYS:
            raise ValueError(f"Attribute name={key} is not supported. Additional attributes must look like __{key}__")
    declared = {
        "__shape__": None if shape is None else as_shape(shape),
        "__profiler_scope__": profiler_scope,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else DTYPES.index(dtype_name(dtype)),
        "__init__": init.dumps() if hasattr(init, "dumps") else init,
        "__storage_type__": None if stype is None else STYPES.index(stype),
    }
    given = {**(attr or {}), **annotations, **{key: value for key, value in declared.items() if value is not None}}
    return Symbol([(variable(name, session.attributes | user_attributes(given)), 0)])


def group(symbols: Sequence[Any], create_fn: Any = None) -> Any:
    symbols = list(symbols)
    if not symbols or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise TypeError("Expected a list of symbols as input")
    return symbols[0]._like([head for symbol in symbols for head in symbol._heads])


def load_json(json_str: str) -> Any:
    with mxnet_errors():
        return Symbol(from_graph(read_graph(json_str.encode(), "the JSON text")))


def load(fname: str) -> Any:
    with mxnet_errors():
        return Symbol(from_graph(read_graph(read_bytes(fname), str(fname))))
