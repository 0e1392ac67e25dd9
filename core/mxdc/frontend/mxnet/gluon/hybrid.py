"""Blocks that can run as a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxdc.diagnostics import note, quoted
from mxdc.formats.writing import write_files
from mxdc.frontend.arrays import array_files, symbol
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.nodes import from_graph, substitute, to_graph, variable, variables_of
from mxdc.frontend.engine.session import building, session
from mxdc.frontend.engine.structure import by_name, flatten
from mxdc.frontend.engine.tensor import symbol_of
from mxdc.frontend.mxnet.gluon.block import Block
from mxdc.frontend.mxnet.gluon.parameter import Parameter
from mxdc.frontend.mxnet.operators import nd, sym
from mxdc.frontend.mxnet.private import BlockFormats
from mxdc.frontend.tracing.hybridize import (
    HybridProgram,
    circumstances,
    on_symbols,
    settle_parameters,
    trace_program,
    watched,
    with_program,
)

# Options of `hybridize` that tune MXNet's engine, and cannot change a result.
_TUNING = ("inline_limit", "forward_bulk_size", "backward_bulk_size", "partition_if_dynamic")


class _Compiled(NamedTuple):
    """All that `hybridize` and `optimize_for` change, so that a failure can put it back."""

    active: bool = False
    flags: Mapping[str, bool] = {}
    backends: Sequence[tuple[str, Mapping[str, Any]]] = ()
    programs: Mapping[Any, HybridProgram] = {}  # by call signature, the most recently used last
    before: _Compiled | None = None  # restored if a backend that has not yet run fails


def _children_take_symbols(block: Block) -> bool:
    return all(
        type(child).forward is HybridBlock.forward and _children_take_symbols(child)
        for child in block._children.values()
    )


class HybridBlock(Block, BlockFormats, sees_direct_calls=True):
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

    def _last_layouts(self) -> tuple[Any, Any]:
        """The layouts of the positional arguments and of the results, in the last call as a graph."""
        if not self._compiled.programs:
            return None, None
        (layout, *_), program = list(self._compiled.programs.items())[-1]
        return layout[1], program.layout

    def _added_params(self) -> Mapping[str, Parameter]:
        program = self._last_program()
        return program.added if program else {}

    # ---- Running layer by layer

    def hybrid_forward(self, F: Any, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has neither `forward` nor `hybrid_forward`")

    def forward(self, *args: Any, **keywords: Any) -> Any:
        if session.block is not self and type(self).forward is HybridBlock.forward:
            return self(*args, **keywords)  # the script called `forward` itself
        tensors, layout = flatten((args, keywords))
        if self._runs_as_graph(tensors) and self._has_wrapper():
            return self._program(tensors, layout)(tensors)
        if tensors and tensors[0]._symbolic:
            return self.hybrid_forward(sym, *args, **keywords, **{k: p.var() for k, p in self._reg_params.items()})
        self._settle(*args, **keywords)
        device = tensors[0]._device if tensors else None
        return self.hybrid_forward(nd, *args, **keywords, **{k: p._value(device) for k, p in self._reg_params.items()})

    def _settle(self, *args: Any, **keywords: Any) -> None:
        waiting = [parameter for parameter in self._reg_params.values() if parameter._deferred is not None]
        if not waiting:
            return
        with building:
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

    def infer_type(self, *args: Any) -> None:
        """Give the parameters the dtypes that follow from the inputs'."""
        arrays, layout = flatten((args, {}))
        inputs = self._subject().inputs(len(arrays))
        with self._entered(), session.using(hooks_run=False):
            heads, _ = on_symbols(self._plainly, inputs, arrays, layout)
        nodes = [node for node in variables_of(heads) if isinstance(node.source, Parameter)]
        untyped = substitute(heads, {(node, 0): (variable(node.name), 0) for node in nodes})
        graph = to_graph(untyped)
        given = {node.name: array._dtype for node, array in zip(inputs, arrays, strict=True)}
        dtypes = symbol.infer_by_name(graph, dtypes=given).dtypes
        found = {node.name: dtypes[node.entry] for node in graph.variables}
        for node in nodes:
            node.source.cast(found[node.name])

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
        if self._compiled.active and not self._has_wrapper():
            arrays, layout = flatten((args, keywords))
            if self._runs_as_graph(arrays):
                return self._program(arrays, layout)(arrays)
        return self._plainly(*args, **keywords)

    def _runs_as_graph(self, arrays: Sequence[Any]) -> bool:
        if not self._compiled.active or session.deferring:
            return False
        return bool(arrays) and not any(array._symbolic for array in arrays)

    def _has_wrapper(self) -> bool:
        """In 1.x only `hybrid_forward` becomes a graph. A `forward` around it is Python that runs at every call."""
        cls = type(self)
        has_both = cls.forward is not HybridBlock.forward and cls.hybrid_forward is not HybridBlock.hybrid_forward
        return has_both and session.api == 1

    def _takes_symbols(self) -> bool:
        """Gluon 1 traces with symbols. They have no shape, so any `forward` in the graph calls for deferred arrays."""
        is_classic = type(self).forward is HybridBlock.forward or self._has_wrapper()
        return session.api == 1 and is_classic and _children_take_symbols(self)

    def _program(self, arrays: Sequence[Any], layout: Any) -> HybridProgram:
        state = self._compiled
        # Gluon 1 never traces a `forward`, so its scripts count on it seeing every new shape.
        follows_shapes = session.api == 1 and not self._takes_symbols()
        key = (layout, *(array._spec for array in arrays if follows_shapes))
        program = self._fitting(key, arrays)
        if program is not None and state.before is None and program is self._last_program():
            return program
        with building:
            return self._new_program(key, arrays, layout)

    def _fitting(self, key: Any, arrays: Sequence[Any]) -> HybridProgram | None:
        program = self._compiled.programs.get(key)
        if program is not None and program.only_for and program.only_for != circumstances(arrays):
            return None
        return program

    def _new_program(self, key: Any, arrays: Sequence[Any], layout: Any) -> HybridProgram:
        state = self._compiled
        program = self._fitting(key, arrays)
        try:
            program = program or trace_program(
                self._subject(), self._traceable(), arrays, layout, self._takes_symbols(), state.flags
            )
            for backend, options in state.backends[program.backends :]:
                from mxdc.frontend.tracing.optimize_for import optimize_program

                program = optimize_program(program, backend, options, arrays, Parameter)
        except BaseException:
            if state.before is not None and state.backends:
                self._compiled = state.before
            raise
        self._compiled = state._replace(programs=with_program(state.programs, key, program), before=None)
        return program

    def _traceable(self) -> Callable[..., Any]:
        def run(*args: Any, **keywords: Any) -> Any:
            with self._entered():
                if self._has_wrapper():
                    return HybridBlock.forward(self, *args, **keywords)
                return self._plainly(*args, **keywords)

        return run

    def hybridize(
        self,
        active: bool = True,
        *args: Any,
        **options: Any,
    ) -> None:
        """A backend runs at the next call. With `clear=False` it goes on from the result of the last one."""
        names = ["backend", "clear"] if session.api == 1 else ["partition_if_dynamic"]
        if (
            args
            and isinstance(args[0], str)
            and (session.api == 2 or not all(isinstance(arg, int) for arg in args[1:2]))
        ):
            names = ["backend", "backend_opts", "clear"]  # as in 1.7
        options = by_name("hybridize", [*names, "static_alloc", "static_shape", *_TUNING[:3]], args, options)
        backend = options.pop("backend", None)
        backend_opts = options.pop("backend_opts", None)
        clear = options.pop("clear", True)
        static_alloc = options.pop("static_alloc", False)
        static_shape = options.pop("static_shape", False)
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
