"""Turning a call of a block or function into a graph: to run again in its place, or to show what a script did."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from itertools import takewhile
from operator import methodcaller
from typing import Any, NamedTuple

from mxdc.diagnostics import quoted
from mxdc.frontend.arrays.symbol import infer_by_name, script_shape
from mxdc.frontend.engine.catalogue import Binding, NoGraph, TracedModel, assemble, distinct_name, is_watched
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.nodes import Entry, LinkedNode, substitute, to_graph, variable, variables_of
from mxdc.frontend.engine.recording import Outside, Recorder, undeclared
from mxdc.frontend.engine.segments import in_segment
from mxdc.frontend.engine.session import Prefix, session
from mxdc.frontend.engine.structure import flatten, regroup
from mxdc.frontend.engine.tape import leaf_of
from mxdc.frontend.engine.tensor import BaseArray, symbol_of, wrap
from mxdc.frontend.tracing.script_facts import with_script_facts
from mxdc.frontend.tracing.script_options import as_the_script_runs_it
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import is_known
from mxdc.runs.frozen import Read

PROGRAMS_KEPT = 32  # per block or function; the least recently used goes first


class TraceTarget(NamedTuple):
    """A block or a function, as tracing sees it."""

    owner: object
    name: str
    kind: str
    parameter_names: Callable[[], Mapping[int, str]]  # by identity
    input_names: Sequence[str] | None = None
    minor: bool = False
    part_of: str | None = None

    def inputs(self, count: int) -> list[LinkedNode]:
        names = self.input_names or (["data"] if count == 1 else [f"data{index}" for index in range(count)])
        if len(names) != count:
            raise ValueError(f"Invalid input format: {self.name} takes {len(names)} arrays, but got {count}")
        return [variable(name, source=index) for index, name in enumerate(names)]


class HybridProgram(NamedTuple):
    """A traced call. Each argument of the graph comes from an input, by its index, or from a parameter."""

    function: GraphFunction
    sources: Sequence[Any]
    layout: Any  # of the results
    only_for: Any = None  # the `circumstances` of its first call, if it holds for no others
    backends: int = 0  # how many have been applied
    added: Mapping[str, Any] = {}  # the parameters that backends have made, by name
    calls_data: bool = False  # it was traced with symbols, so what a parameter's `data` does is not in the graph
    frozen: Mapping[Read, None] = {}  # what its trace read

    @property
    def graph(self) -> Graph:
        return self.function.graph

    def parameters(self) -> dict[str, Any]:
        pairs = zip(self.graph.arguments, self.sources, strict=True)
        return {node.name: source for node, source in pairs if not isinstance(source, int)}

    def __call__(self, arrays: Sequence[BaseArray], tuples: type = list) -> Any:
        if session.frozen is not None:
            session.frozen.update(self.frozen)
        device = arrays[0]._device if arrays else None
        value_of = methodcaller("_value" if self.calls_data else "_array", device)
        inputs = [arrays[source] if isinstance(source, int) else value_of(source) for source in self.sources]
        numpy = arrays[0]._numpy if arrays else session.np_array
        return regroup(self.function(inputs, numpy, prefix=session.path), self.layout, tuples)


def with_program(programs: Mapping[Any, HybridProgram], key: Any, program: HybridProgram) -> dict[Any, HybridProgram]:
    """Return `programs` with this one as the last used. They share their buffers, of which few sets are kept."""
    others = [(other, each) for other, each in programs.items() if other != key][1 - PROGRAMS_KEPT :]
    if others:
        program.function.buffers = others[-1][1].function.buffers
    return dict([*others, (key, program)])


def circumstances(arrays: Sequence[BaseArray]) -> tuple[Any, ...]:
    return (session.training, *((array._spec, array._numpy) for array in arrays))


def _one_variable_each(heads: Sequence[Entry]) -> Sequence[Entry]:
    """A parameter's copies on several devices, and its array under two names, are one variable."""
    replacements = {
        (node, 0): parameter.var()._entry
        for node in variables_of(heads)
        if isinstance(node.source, Outside) and (parameter := node.source.array._parameter) is not None
    }
    return substitute(heads, replacements)


def on_symbols(function: Callable[..., Any], inputs: Sequence[LinkedNode], arrays: Sequence[Any], layout: Any) -> Any:
    """Call `function` with symbols in place of `arrays`, and return the heads and the layout of its result."""
    symbols = [symbol_of([(node, 0)], array._numpy) for node, array in zip(inputs, arrays, strict=True)]
    args, keywords = regroup(symbols, layout)
    with session.using(recorder=None):  # autograd's switches stay, since blocks branch on them
        results, result_layout = flatten(function(*args, **keywords))
    if not results or not all(result._symbolic for result in results):
        raise MXNetError("a hybridized block must return symbols", help="use the operators of `F`, not those of `nd`")
    return [result._entry for result in results], result_layout


def settle_parameters(heads: Sequence[Entry], inputs: Sequence[LinkedNode], arrays: Sequence[BaseArray]) -> None:
    """Give the parameters among the variables the shapes that follow from the inputs'."""
    nodes = variables_of(heads)
    waiting = {node for node in nodes if hasattr(node.source, "_awaits_shape") and node.source._awaits_shape()}
    if waiting:
        graph = to_graph(heads)
        facts = infer_by_name(
            graph, shapes={node.name: array.shape for node, array in zip(inputs, arrays, strict=True)}
        )
        for node, flat in zip(nodes, graph.variables, strict=True):
            if node in waiting and is_known(facts.shapes[flat.entry]):
                node.source.shape = script_shape(facts.shapes[flat.entry])


def _deferred(
    recorder: Recorder, function: Callable[..., Any], inputs: Sequence[LinkedNode], arrays: Sequence[Any], layout: Any
) -> Any:
    stand_ins = [wrap(array._snapshot(), array._numpy, array._device) for array in arrays]
    for array, node in zip(stand_ins, inputs, strict=True):
        recorder.declare(array, node)
    args, keywords = regroup(stand_ins, layout)
    seems_recording = session.recording and session.api == 1
    with session.using(recorder=recorder, recording=False, seems_recording=seems_recording, names=Prefix("")):
        results, result_layout = flatten(function(*args, **keywords))
    if not results:
        raise MXNetError("a hybridized block or function must return arrays")
    heads = _one_variable_each([recorder.entry(result) for result in results])
    if outside := [node for node in variables_of(heads) if isinstance(node.source, Outside)]:
        raise undeclared(outside, "pass such an array as an argument, or make it a `gluon.Constant` of the block")
    return heads, result_layout


def trace_program(
    subject: TraceTarget,
    function: Callable[..., Any],
    arrays: Sequence[BaseArray],
    layout: Any,
    symbolic: bool,
    flags: Mapping[str, bool],
) -> HybridProgram:
    inputs = subject.inputs(len(arrays))
    recorder = Recorder(deferred=True)
    frozen: dict[Read, None] = {}
    with session.using(path="", paths={}, frozen=frozen):
        heads, result_layout = (on_symbols if symbolic else partial(_deferred, recorder))(
            function, inputs, arrays, layout
        )
    nodes = variables_of(heads)
    if free := [node.name for node in nodes if node.source is None]:
        raise MXNetError(f"Unknown input to HybridBlock: {quoted(free)}", help="pass it in, or make it a parameter")
    if unused := [node.name for node in inputs if node not in nodes]:
        warnings.warn(f"The {quoted(unused)} input to {subject.name} is not used by any computation.", stacklevel=5)
    settle_parameters(heads, inputs, arrays)
    names = subject.parameter_names()
    taken = {node.name for node in inputs}

    def binding(node: LinkedNode) -> Binding:
        if isinstance(node.source, int):
            return Binding(node.name, None)
        node.source._finish_deferred_init()
        name = names.get(id(node.source), node.source.name)
        return Binding(distinct_name(name, taken), node.source._array()._spec)

    graph = assemble(heads, binding).graph
    only_for = circumstances(arrays) if recorder.bakes_shapes else None
    sources = [node.source for node in nodes]
    return HybridProgram(
        GraphFunction(graph, **flags), sources, result_layout, only_for, calls_data=symbolic, frozen=frozen
    )


def watched(subject: Callable[[], TraceTarget], function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """Call `function`, which is that of a block or a hybridized function."""
    if session.block is not None:
        return function(*args, **keywords)
    session.backlog.start_call()
    call = partial(_call_outermost, subject, function, args, keywords)
    return in_segment(subject().owner, call) if session.recording else call()


def _call_outermost(subject: Callable[[], TraceTarget], function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """If a script is being traced, record what the model does."""
    if not is_watched():
        return function(*args, **keywords)
    arrays, layout = flatten((args, keywords))
    if not arrays or any(array._symbolic for array in arrays):
        return function(*args, **keywords)
    if len(set(map(id, arrays))) < len(arrays):  # attention(x, x, x) has three inputs
        arrays = [_twin(array) if id(array) in map(id, arrays[:i]) else array for i, array in enumerate(arrays)]
        args, keywords = regroup(arrays, layout)
    model = subject()
    recorder = Recorder(deferred=False)
    inputs = model.inputs(len(arrays))
    for array, node in zip(arrays, inputs, strict=True):
        recorder.declare(array, node)
    specs = [array._spec for array in arrays]
    frozen: dict[Read, None] = {}
    with session.using(recorder=recorder, frozen=frozen):
        result = function(*args, **keywords)
    heads = [recorder.entry(array) for array in flatten(result)[0] if not array._symbolic]
    recorder.let_go()
    assert session.catalogue is not None
    shapes = {node.name: spec.shape for node, spec in zip(inputs, specs, strict=True)}
    plain = len(list(takewhile(lambda each: isinstance(each, BaseArray), args)))
    build = partial(_traced, model, recorder, heads, specs)
    build = partial(with_script_facts, build, model.owner, model.parameter_names, shapes, plain, list(frozen))
    session.catalogue.add(
        model.owner,
        model.name,
        model.kind,
        as_the_script_runs_it(build, model.owner, [node.name for node in inputs], arrays),
        model.minor,
        part_of=model.part_of,
    )
    return result


def _twin(array: Any) -> Any:
    twin = array._alias()
    twin._link = array._link
    return twin


def _traced(subject: TraceTarget, recorder: Recorder, heads: Sequence[Entry], specs: Sequence[Any]) -> TracedModel:
    if recorder.failure or not heads:
        raise NoGraph(recorder.failure or "it returns no array")
    heads = _one_variable_each(heads)
    if not any(isinstance(node.source, int) for node in variables_of(heads)):
        raise NoGraph("its results are not computed from its inputs by MXNet's operators")
    recorder.warn()
    names = subject.parameter_names()

    def binding(node: LinkedNode) -> Binding:
        source = node.source
        if isinstance(source, int):
            return Binding(node.name, specs[source])
        return binding_of_outside(source) if isinstance(source, Outside) else binding_of_parameter(source, names)

    return assemble(heads, binding)


def binding_of_parameter(parameter: Any, names: Mapping[int, str]) -> Binding:
    return Binding.weight(names.get(id(parameter), parameter.name), parameter._array()._data(), parameter.grad_req)


def binding_of_outside(outside: Outside) -> Binding:
    """An array with a gradient is a weight, and has its last value. Any other is a constant, as it was used."""
    if leaf := leaf_of(outside.array):
        return Binding.weight("weight", outside.array._data(), leaf.req)
    return Binding.weight("constant", outside.value.get(), "null")


class HybridFunction:
    """A function of arrays that runs as a graph. It is traced again for inputs of other shapes or dtypes."""

    def __init__(self, function: Callable[..., Any], flags: Mapping[str, bool]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._flags = flags
        self._programs: dict[Any, HybridProgram] = {}

    def __get__(self, instance: object, _: object = None) -> Any:
        return self if instance is None else partial(self, instance)

    def _subject(self) -> TraceTarget:
        return TraceTarget(self, getattr(self._function, "__name__", "function"), "function", dict)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return watched(self._subject, self._run, args, keywords)

    def _run(self, *args: Any, **keywords: Any) -> Any:
        arrays, layout = flatten((args, keywords))
        with session.using(block=self):
            if session.deferring or any(array._symbolic for array in arrays):
                return self._function(*args, **keywords)
            key = (layout, *circumstances(arrays))
            program = self._programs.get(key)
            program = program or trace_program(self._subject(), self._function, arrays, layout, False, self._flags)
            self._programs = with_program(self._programs, key, program)
            return program(arrays, tuple)


def hybridize(
    function: Callable[..., Any] | None = None, *, static_alloc: bool = False, static_shape: bool = False
) -> Any:
    """Decorate a function of arrays, with or without options, so that it runs as a graph."""
    decorate = partial(HybridFunction, flags={"static_alloc": static_alloc, "static_shape": static_shape})
    return decorate if function is None else decorate(function)
