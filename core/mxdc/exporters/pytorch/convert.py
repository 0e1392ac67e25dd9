"""From a graph and its facts to a draft, collecting all that cannot be written on the way."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from mxdc.arrays import DENSE
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.diagnostics import MxdcError
from mxdc.exporters.preparation import Refused, operator_label, report_refused
from mxdc.exporters.pytorch.draft import LOGITS, Draft, Operand, Unwritable
from mxdc.exporters.pytorch.losses import is_loss_head
from mxdc.exporters.pytorch.members import Weight
from mxdc.exporters.pytorch.ordering import argument_order, reading_order
from mxdc.exporters.pytorch.registry import Site, torch_converter_of
from mxdc.exporters.pytorch.spelling import NUMBERED
from mxdc.inference.solving import solve_shapes
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.name_blocks import shared_prefix
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.model.state import ModelState
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError
from mxdc.ops.nn.softmax import Softmax, SoftmaxActivation
from mxdc.ops.tensor.join import Concat
from mxdc.ops.tensor.reshape import View

_TARGET = "PyTorch"
_GLUON_CONSTANT = re.compile(r"Constant_(.*_)?\d+")  # its initializer's name is all that a saved graph tells of one
# By an operator's name for an input, a good name for the variable.
_TELLING_SLOTS = {
    "weight": "weight", "bias": "bias", "length": "lengths", "sequence_length": "lengths", "condition": "mask",
    "indices": "indices", "state": "state", "state_cell": "cell", "anchors": "anchors", "rois": "rois",
    "queries_keys_values": "qkv", "attention": "attention",
}  # fmt: skip
_WITHOUT_ARITHMETIC = ("uint16", "uint32", "uint64", "bfloat16")


def _obstacle(op: Op) -> str | None:
    """What the operator alone tells."""
    if op.refusal or torch_converter_of(type(op)):
        return op.refusal
    return "is a loss head inside a subgraph" if is_loss_head(type(op)) else "has no converter"


def refuse_unwritable(graph: Graph) -> None:
    """What can be said without shapes."""
    refused: Refused = {}
    for path, node in graph.walk():
        if not node.is_variable and (why := _obstacle(node.op)):
            refused.setdefault((operator_label(node.op), why), []).append(path)
    report_refused(graph, refused, _TARGET)


def _multiplier(node: Node, key: str) -> float:
    text = node.op.text.get(f"__{key}__", node.op.text.get(key, "1"))
    try:
        return float(text)
    except ValueError:
        raise MxdcError("bad-graph", f"`{node.name}`: its `{key}` is {text!r:.80}, but must be a number") from None


def _weight(model: ModelState, node: Node) -> Weight:
    is_frozen = node.op.text.get("__grad_req__") == "null"
    return Weight(
        node.name,
        model.bindings.weights[node.name],
        model.facts.dtypes[node.entry],
        is_state=model.roles[node.entry] == "aux" or bool(_GLUON_CONSTANT.fullmatch(node.op.text.get("__init__", ""))),
        lr_mult=0 if is_frozen else _multiplier(node, "lr_mult"),
        wd_mult=_multiplier(node, "wd_mult"),
    )


def _joined_weights(node: Node, facts: Facts, inputs: Sequence[Operand]) -> tuple[Weight, ...]:
    """Gluon flattens and joins the weights of a recurrent layer on each call."""
    if isinstance(node.op, View):
        return inputs[0].joined
    if isinstance(node.op, Concat) and len(facts.shapes[node.entry] or ()) == 1 and all(x.joined for x in inputs):
        return tuple(weight for x in inputs for weight in x.joined)
    return ()


class Drafting:
    """`model` has a value for each weight and none for an input."""

    def __init__(self, model: ModelState) -> None:
        self._model = model
        self._refused: Refused = {}
        self._inside: list[str] = []
        self._inputs = [node for node in model.graph.variables if node.name not in model.bindings.weights]
        weights = [name for name in model.variable_names if name in model.bindings.weights]
        is_one_layer = len({name.rpartition("_")[0] for name in weights}) < 3
        self._draft = Draft("" if is_one_layer else shared_prefix(weights))

    def draft(self) -> Draft:
        """Raises `MxdcError` with every node that cannot be written."""
        graph = self._model.graph
        draft = self._draft
        by_name: dict[str, Operand] = {}  # variables of one name are one variable
        for node in graph.variables:
            if node.name not in by_name:
                by_name[node.name] = self._variable(node)
            draft.entries[node.entry] = by_name[node.name]
        draft.inputs = {name: draft.inputs[name] for name in argument_order(list(draft.inputs))}
        draft.outputs = self._graph(graph, self._model.facts, draft.entries)
        draft.heads = graph.heads
        report_refused(graph, self._refused, _TARGET)
        return draft

    def _variable(self, node: Node) -> Operand:
        facts = self._model.facts
        draft = self._draft
        operand = Operand(draft.placeholder(node.name), facts.shapes[node.entry] or (), facts.dtypes[node.entry])
        if facts.stypes[node.entry] != DENSE:
            draft.remark("Sparse arrays are dense here.", node.name)
        if node.name not in self._model.bindings.weights:
            draft.inputs[node.name] = operand
            return operand
        weight = draft.weights[operand.code] = _weight(self._model, node)
        return replace(operand, weight=weight, joined=(weight,), is_learned=weight.is_trained)

    def _graph(self, graph: Graph, facts: Facts, values: dict[int, Operand]) -> list[Operand]:
        for node in reading_order(graph):
            if node.is_variable:
                continue
            try:
                outputs = self._node(node, facts, [values[entry] for entry in node.inputs])
                if any(graph.readers[entry] or entry in graph.heads for entry in node.outputs[len(outputs) :]):
                    raise Unwritable("has an output in use that PyTorch does not give")
            except (Unwritable, OpError) as refusal:
                path = "/".join([*self._inside, node.name])
                self._refused.setdefault((operator_label(node.op), str(refusal)), []).append(path)
                outputs = self._stand_ins(node, facts)
            if isinstance(node.op, Softmax | SoftmaxActivation) and node.entry in graph.heads:
                self._draft.roles[values[node.inputs[0]].code] = LOGITS
            values.update(zip(node.outputs, outputs, strict=False))
        return [values[head] for head in graph.heads]

    def _stand_ins(self, node: Node, facts: Facts) -> list[Operand]:
        return [Operand("None", facts.shapes[entry] or (), facts.dtypes[entry]) for entry in node.outputs]

    def _node(self, node: Node, facts: Facts, inputs: Sequence[Operand]) -> list[Operand]:
        converter = torch_converter_of(type(node.op))
        if converter is None or node.op.refusal:
            raise Unwritable(_obstacle(node.op))
        entries = [*node.inputs, *node.outputs]
        if any(facts.shapes[entry] is None for entry in entries):
            if self._refused:  # what an earlier refusal hides is not a cause of its own
                return self._stand_ins(node, facts)
            raise Unwritable("has a rank that only a run can tell")
        for entry in entries:
            if facts.dtypes[entry] in _WITHOUT_ARITHMETIC:
                raise Unwritable(f"works in {facts.dtypes[entry]}, which is not written")
        if converter.floats_only and not inputs[0].is_float:
            raise Unwritable(f"exports for floats only, and its input is {inputs[0].dtype}")
        site = Site(
            node.op,
            node.name,
            facts.shapes[node.entry] or (),
            facts.dtypes[node.entry],
            self._draft,
            partial(self._subgraph, node, facts),
            partial(self._free_size, node, facts),
        )
        for x, slot in zip(inputs, node.op.inputs, strict=True):
            if slot in _TELLING_SLOTS:
                self._draft.roles[x.code] = _TELLING_SLOTS[slot]
        written = converter.function(site, *inputs)
        hint = node.op.name.lower() if NUMBERED.fullmatch(node.name) else node.name
        results = [written] if isinstance(written, str) else written
        flows = zip(inputs, node.op.differentiable_inputs(), strict=True)
        is_learned = node.op.gradient_kind != "zero" and any(x.is_learned and passes for x, passes in flows)
        joined = _joined_weights(node, facts, inputs)
        outputs = []
        for result, entry in zip(results, node.outputs, strict=False):
            code = result if result.isidentifier() else self._draft.assign(hint, result)
            outputs.append(Operand(code, facts.shapes[entry] or (), facts.dtypes[entry], None, joined, is_learned))
        return outputs

    def _subgraph(self, node: Node, facts: Facts, index: int, inputs: Sequence[Operand]) -> list[Operand]:
        assert isinstance(node.op, HoldsGraphs)
        _, graph, known = list(inner_facts(node, facts))[index]
        variables = [variable.entry for variable in graph.arguments]
        values = dict(zip(variables, node.op.arguments(index, inputs), strict=True))
        self._inside.append(node.name)
        try:
            return self._graph(graph, known, values)
        finally:
            self._inside.pop()

    @cached_property
    def _free_sizes(self) -> DynamicSizes:
        """What follows from the weights and the inputs' ranks alone."""
        graph = self._model.graph
        facts = self._model.facts.copy()
        seeds: dict[int, tuple[Shape, str]] = {
            node.entry: (facts.shapes[node.entry] or (), "") for node in graph.variables
        }
        seeds |= {node.entry: (tuple(UNKNOWN for _ in seeds[node.entry][0]), "") for node in self._inputs}
        facts.shapes = list(solve_shapes(graph, seeds).table)
        return DynamicSizes(graph, facts, self._inputs)

    def _free_size(self, node: Node, facts: Facts, axis: int) -> str:
        made: Mapping[int, Operand] = self._draft.entries
        size = (facts.shapes[node.entry] or ())[axis]
        if not self._inside:
            loose = self._free_sizes.facts.shapes[node.entry]
            if loose and loose[axis] is not UNKNOWN:
                return str(loose[axis])
            if source := self._free_sizes.source((node.entry, axis), made):
                (entry, its_axis), factor = source
                dim = made[entry].dims[its_axis]
                return dim if factor == 1 else f"{dim} * {factor}"
        if size is UNKNOWN:
            raise Unwritable("has a size that is not proven to follow from an input; give fixed shapes")
        self._draft.remark("A size that MXNet infers is fixed at the value that it had in the export.", node.name)
        return str(size)
