"""Blocks that can run as a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from mxdc.diagnostics import note, quoted
from mxdc.formats.writing import write_files
from mxdc.frontend.arrays import array_files, symbol
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.nodes import from_graph, substitute, to_graph, variables_of
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list, flatten, regroup
from mxdc.frontend.engine.tensor import symbol_of
from mxdc.frontend.mxnet.gluon.block import Block
from mxdc.frontend.mxnet.gluon.parameter import Parameter, ParameterDict
from mxdc.frontend.mxnet.operators import nd, sym
from mxdc.frontend.tracing.hybridize import (
    HybridProgram,
    TraceTarget,
    circumstances,
    on_symbols,
    settle_parameters,
    trace_program,
    watched,
)
from mxdc.ops.base.placeholders import Variable

# Options of `hybridize` that tune MXNet's engine, and cannot change a result.
_TUNING = ("inline_limit", "forward_bulk_size", "backward_bulk_size", "partition_if_dynamic")


class _Compiled(NamedTuple):
    """All that `hybridize` and `optimize_for` change, so that a failure can put it back."""

    active: bool = False
    flags: Mapping[str, bool] = {}
    backends: Sequence[tuple[str, Mapping[str, Any]]] = ()
    programs: Mapping[Any, HybridProgram] = {}  # by the form of the call; the last one is the last used
    before: _Compiled | None = None  # to go back to if a backend that has not yet run fails


class HybridBlock(Block, sees_direct_calls=True):
    """Define `hybrid_forward(self, F, x, **params)` as in Gluon 1, or `forward(self, x)` as in Gluon 2."""

    _compiled = _Compiled()

    @property
    def _active(self) -> bool:
        return self._compiled.active

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": self._compiled._replace(programs={}, before=None)}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Parameter):
            self._clear_cached_op()

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"Children of HybridBlock must also be HybridBlock, but one has type {type(block).__name__}. "
                "If you are using Sequential, please try HybridSequential instead."
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def _clear_cached_op(self) -> None:
        self._compiled = self._compiled._replace(programs={})

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def share_parameters(self, shared: Mapping[str, Parameter] | None) -> Any:
        self._clear_cached_op()
        return super().share_parameters(shared)

    def _last_program(self) -> HybridProgram | None:
        return next(reversed(list(self._compiled.programs.values())), None)

    def _added_params(self) -> Mapping[str, Parameter]:
        program = self._last_program()
        return program.added if program else {}

    # ---- Running layer by layer

    def hybrid_forward(self, F: Any, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has neither `forward` nor `hybrid_forward`")

    def forward(self, *args: Any, **keywords: Any) -> Any:
        if session.block is not self and type(self).forward is HybridBlock.forward:
            return self(*args, **keywords)  # the script called `forward` itself
        tensors = flatten((args, keywords))[0]
        if tensors and tensors[0]._symbolic:
            return self.hybrid_forward(sym, *args, **keywords, **{k: p.var() for k, p in self._reg_params.items()})
        self._settle(*args, **keywords)
        device = tensors[0]._device if tensors else None
        return self.hybrid_forward(nd, *args, **keywords, **{k: p._array(device) for k, p in self._reg_params.items()})

    def _settle(self, *args: Any, **keywords: Any) -> None:
        waiting = [parameter for parameter in self._reg_params.values() if parameter._deferred is not None]
        if any(parameter._awaits_shape() for parameter in waiting):
            with session.untracked():
                self.infer_shape(*args, **keywords)
        for parameter in waiting:
            parameter._finish_deferred_init()

    def infer_shape(self, *args: Any, **keywords: Any) -> None:
        """Work out the parameters' unknown sizes. A block with a `forward` of its own overrides this."""
        if type(self).hybrid_forward is HybridBlock.hybrid_forward:
            if unknown := [key for key, parameter in self._reg_params.items() if parameter._awaits_shape()]:
                raise RuntimeError(
                    f"{type(self).__name__} has parameters with unknown shape ({quoted(unknown)}). You need to either "
                    f"specify the shape in __init__ or implement {type(self).__name__}.infer_shape to set the "
                    "parameter shapes based on the first input."
                )
            return
        arrays, layout = flatten((args, keywords))
        inputs = self._subject().inputs(len(arrays))
        with self._entered(), session.using(hooks_run=False):
            heads, _ = on_symbols(lambda *a, **k: HybridBlock.forward(self, *a, **k), inputs, arrays, layout)
        settle_parameters(heads, inputs, arrays)

    def _needs_arguments(self) -> bool:
        return type(self).forward is HybridBlock.forward or super()._needs_arguments()

    def _plainly(self, *args: Any, **keywords: Any) -> Any:
        if self._reg_params and type(self).hybrid_forward is HybridBlock.hybrid_forward:
            self._settle(*args, **keywords)
        return self.forward(*args, **keywords)

    # ---- Running as a graph

    def _dispatch(self, *args: Any, **keywords: Any) -> Any:
        if args and isinstance(args[0], np.ndarray) and not flatten((args, keywords))[0]:
            raise ValueError(
                "In HybridBlock, there must be one NDArray or one Symbol in the input, not numpy's arrays."
            )
        if self._compiled.active and not session.deferring:
            arrays, layout = flatten((args, keywords))
            if arrays and not any(array._symbolic for array in arrays):
                return self._program(arrays, layout)(arrays)
        return self._plainly(*args, **keywords)

    def _takes_symbols(self) -> bool:
        """Gluon 1 traces with symbols. They have no shape, so any `forward` in the tree calls for deferred arrays."""
        return session.api == 1 and all(type(block).forward is HybridBlock.forward for _, block in self._tree())

    def _program(self, arrays: Sequence[Any], layout: Any) -> HybridProgram:
        state = self._compiled
        # Gluon 1 never traces a `forward`, so its scripts count on it seeing every new shape.
        follows_shapes = session.api == 1 and not self._takes_symbols()
        key = (layout, *(array._spec for array in arrays if follows_shapes))
        program = state.programs.get(key)
        if program is not None and program.only_for and program.only_for != circumstances(arrays):
            program = None
        if program is not None and state.before is None and program is self._last_program():
            return program
        try:
            program = program or trace_program(
                self._subject(), self._traceable(), arrays, layout, self._takes_symbols(), state.flags
            )
            for backend, options in state.backends[program.backends :]:
                from mxdc.frontend.tracing.optimize_for import optimize_program

                program = optimize_program(program, backend, options, arrays)
        except BaseException:
            if state.before is not None and state.backends:
                self._compiled = state.before
            raise
        others = {other: each for other, each in state.programs.items() if other != key}
        self._compiled = state._replace(programs=others | {key: program}, before=None)
        return program

    def _traceable(self) -> Callable[..., Any]:
        def run(*args: Any, **keywords: Any) -> Any:
            with self._entered():
                return self._plainly(*args, **keywords)

        return run

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        backend_opts: Mapping[str, Any] | None = None,
        clear: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        **options: Any,
    ) -> None:
        """A backend runs at the next call. With `clear=False` it goes on from the result of the last one."""
        self._configure(active, backend, backend_opts, clear, static_alloc, static_shape, options)
        super().hybridize(active, static_alloc=static_alloc, static_shape=static_shape)

    def _configure(
        self,
        active: bool,
        backend: str | None,
        backend_opts: Mapping[str, Any] | None,
        clear: bool,
        static_alloc: bool,
        static_shape: bool,
        options: Mapping[str, Any],
    ) -> None:
        options = {key: value for key, value in options.items() if key not in _TUNING}
        if backend is None and (options or backend_opts):
            raise MXNetError(f"Cannot find argument {quoted(options or backend_opts or ())}: no backend is given")
        old = self._compiled
        flags = {"static_alloc": bool(static_alloc), "static_shape": bool(static_shape)}
        step = [] if backend is None else [(backend, {**(backend_opts or {}), **options})]
        programs = {
            key: program._replace(function=GraphFunction(program.graph, **flags))
            for key, program in ({} if clear else old.programs).items()
        }
        self._compiled = _Compiled(
            active, flags, [*(() if clear else old.backends), *step], programs, old.before or old
        )

    def optimize_for(
        self,
        x: Any,
        *args: Any,
        backend: str | None = None,
        backend_opts: Mapping[str, Any] | None = None,
        clear: bool | None = None,
        static_alloc: bool = False,
        static_shape: bool = False,
        **options: Any,
    ) -> None:
        """Hybridize, trace and apply `backend` at once, so that `export` can follow. `clear` defaults to true."""
        if backend is None:
            raise ValueError('Must specify "backend" to optimize_for')
        discarded = [name for name, _ in self._compiled.backends] if clear is None else []
        self._configure(True, backend, backend_opts, clear is not False, static_alloc, static_shape, options)

        def run(*inputs: Any) -> Any:
            with self._entered():
                return self._dispatch(*inputs)

        with session.using(recording=False):
            watched(self._subject, run, (x, *args), {})
        if discarded:
            note(
                "clear",
                f"optimize_for started again from the original graph, and dropped the result of {quoted(discarded)}",
                help="pass clear=False to go on from that result, or clear=True to say that this is meant",
            )

    # ---- Files

    def export(self, path: Any, epoch: int = 0, remove_amp_cast: bool = True) -> Any:
        """Write `PATH-symbol.json` and `PATH-EPOCH.params`. Without a path, return the symbol and the arrays."""
        program = self._last_program()
        if program is None:
            raise RuntimeError(
                "Please first call block.hybridize() and then run forward with this block at least once before "
                "calling export."
            )
        result = symbol_of(from_graph(program.graph), session.np_array)
        states = set(result.list_auxiliary_states())
        arrays = {
            f"{'aux' if name in states else 'arg'}:{name}": parameter._array()
            for name, parameter in program.parameters().items()
        }
        if path is None:
            return result, arrays
        names = f"{path}-symbol.json", f"{path}-{epoch:04d}.params"
        with mxnet_errors():
            write_files({names[0]: result.tojson().encode(), names[1]: array_files.parameters_writer(arrays)})
        return names[0], names[1] if arrays else None

    @property
    def _cached_graph(self) -> Any:
        program = self._last_program()
        if program is None:
            return ()
        heads = from_graph(program.graph)
        inputs = [
            node for node, source in zip(variables_of(heads), program.sources, strict=True) if isinstance(source, int)
        ]
        return [symbol_of([(node, 0)]) for node in inputs], symbol_of(heads)


class SymbolBlock(HybridBlock):
    """A symbol as a block. Its variables, other than `inputs`, are the parameters."""

    _compiled = _Compiled(active=True)

    def __init__(self, outputs: Any, inputs: Any, params: Mapping[str, Parameter] | None = None) -> None:
        super().__init__(prefix="")
        self._prefix = ""
        self._params = ParameterDict("", params)
        self._input_names = [each.name for each in flatten(inputs)[0]]
        results, self._layout = flatten(
            outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs
        )
        self._heads = [result._entry for result in results]
        graph = to_graph(self._heads)
        states = {node.name for node in symbol.split_variables(graph)[1]}
        for node in variables_of(self._heads):
            if node.name not in self._input_names and node.name not in self._reg_params:
                is_shared = isinstance(node.source, Parameter) and node.source in (params or {}).values()
                found = node.source if is_shared else self._params._existing(node.name)
                self._reg_params[node.name] = self._params[node.name] = found or _parameter_for(
                    node, node.name in states
                )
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
            block._params.load_dict(loaded, ctx or device, allow_missing, ignore_extra, "", True, "saved", param_file)
        return block

    def __repr__(self) -> str:
        return f"SymbolBlock(\n{symbol_of(self._heads)!r} : {len(self._input_names)} -> {len(self._heads)}\n)"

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


def _parameter_for(node: Any, is_state: bool) -> Parameter:
    op: Variable = node.op
    return Parameter(
        node.name,
        "null" if is_state else op.text.get("__grad_req__", "write"),
        None if op.declared_shape is None else symbol.script_shape(op.declared_shape),
        op.declared_dtype,
        init=op.text.get("__init__"),
        allow_deferred_init=True,
        stype=op.declared_stype or "default",
    )
