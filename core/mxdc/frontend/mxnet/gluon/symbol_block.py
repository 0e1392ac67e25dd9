"""A symbol, or an exported model, as a block."""

from __future__ import annotations

from collections.abc import Mapping
from os.path import commonprefix
from typing import Any

from mxdc.frontend.arrays import array_files, symbol
from mxdc.frontend.engine.nodes import LinkedNode, in_order, substitute, to_graph, variables_of
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list, flatten, regroup
from mxdc.frontend.engine.tensor import dtype_name, symbol_of
from mxdc.frontend.mxnet.gluon.hybrid import HybridBlock, _Compiled
from mxdc.frontend.mxnet.gluon.parameter import Parameter, ParameterDict
from mxdc.frontend.tracing.hybridize import TraceTarget


class SymbolBlock(HybridBlock):
    """The symbol's variables, other than `inputs`, are the parameters: first its arguments, and then its states."""

    _compiled = _Compiled(active=True)

    def __init__(self, outputs: Any, inputs: Any, params: Mapping[str, Parameter] | None = None) -> None:
        super().__init__(prefix=None if session.api == 1 else "")  # in 1.x it uses up a name, as any block does
        self._prefix = ""
        self._params = ParameterDict("", params)
        given = flatten(inputs)[0]
        if not all(each._entry[0].op.is_variable for each in given):
            raise AssertionError("Input symbols must be variable, but one is an output of operators")
        self._input_names = [each.name for each in given]
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            outputs = outputs[0]
        results, self._layout = flatten(outputs)
        self._heads = [result._entry for result in results]
        graph = to_graph(self._heads)
        states = {node.name for node in symbol.split_variables(graph)[1]}
        dtypes = _dtypes(graph, given)
        for node in sorted(variables_of(self._heads), key=lambda node: node.name in states):
            if node.name not in self._input_names and node.name not in self._reg_params:
                is_shared = isinstance(node.source, Parameter) and node.source in (params or {}).values()
                found = node.source if is_shared else self._params._existing(node.name)
                found = found or _parameter_for(node, node.name in states, dtypes.get(node.name))
                self._reg_params[node.name] = self._params[node.name] = found
        shared_start = commonprefix(list(self._reg_params))  # noqa: RUF071 - these are names, not paths
        self._shared_start = len(shared_start) if session.api == 1 else 0

    def _saved_name(self, attribute: str) -> str:
        """1.x leaves out what all names start with, so that a second copy, with another prefix, can load the file."""
        return attribute[self._shared_start :]

    @staticmethod
    def imports(
        symbol_file: str,
        input_names: Any,
        param_file: str | None = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        device: Any = None,
    ) -> SymbolBlock:
        block = SymbolBlock(symbol.load(symbol_file), [symbol.var(name) for name in as_list(input_names)])
        if param_file is not None:
            loaded = array_files.load(param_file)
            block._params.load_dict(loaded, ctx or device, allow_missing, ignore_extra, "", param_file, True, "saved")
        return block

    def __repr__(self) -> str:
        return f"SymbolBlock(\n{symbol_of(self._heads)!r} : {len(self._input_names)} -> {len(self._heads)}\n)"

    def cast(self, dtype: Any) -> None:
        """In half precision, a batch normalization keeps its parameters in single."""
        self._clear_cached_op()
        kept: set[str] = set()
        if dtype_name(dtype) == "float16":
            layers = [node for node in in_order(self._heads) if "aux" in node.op.roles()]
            kept = {source.name for node in layers for source, _ in node.inputs[1:]}
        for name, parameter in self._reg_params.items():
            parameter.cast("float32" if name in kept else dtype)

    def _subject(self) -> TraceTarget:
        return super()._subject()._replace(input_names=self._input_names)

    def _takes_symbols(self) -> bool:
        return True

    def _dispatch(self, *args: Any, **keywords: Any) -> Any:
        arrays, layout = flatten((args, keywords))
        return self._plainly(*args, **keywords) if arrays[0]._symbolic else self._program(arrays, layout)(arrays)

    def hybrid_forward(self, F: Any, *args: Any, **params: Any) -> Any:
        inputs = flatten(args)[0]
        given = params | dict(zip(self._input_names, inputs, strict=True))
        heads = substitute(self._heads, {(node, 0): given[node.name]._entry for node in variables_of(self._heads)})
        return regroup([symbol_of([head], inputs[0]._numpy) for head in heads], self._layout, list)


def _dtypes(graph: Any, inputs: list[Any]) -> dict[str, str]:
    """Infer the dtypes of all variables, if the inputs declare theirs."""
    declared = {each.name: dtype for each in inputs if (dtype := each._entry[0].op.declared_dtype)}
    if not declared:
        return {}
    found = symbol.infer_by_name(graph, dtypes=declared).dtypes
    return {node.name: found[node.entry] for node in graph.variables}


def _parameter_for(node: LinkedNode, is_state: bool, dtype: str | None) -> Parameter:
    """As in MXNet, the variable's `__init__` attribute is ignored: the block's initializer fills every parameter."""
    op: Any = node.op
    return Parameter(
        node.name,
        "null" if is_state else op.text.get("__grad_req__", "write"),
        None if op.declared_shape is None else symbol.script_shape(op.declared_shape),
        op.declared_dtype or dtype,
        allow_deferred_init=True,
        stype=op.declared_stype or "default",
    )
