"""Converts a graph's nodes to the statements of a draft."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from mxdc.arrays import DENSE
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.diagnostics import MxdcError
from mxdc.exporters.conversion import UNPROVEN_SIZE, Conversion
from mxdc.exporters.preparation import Prepared
from mxdc.exporters.pytorch.draft import FIXED_SIZE, Draft, Operand
from mxdc.exporters.pytorch.losses import is_loss_head
from mxdc.exporters.pytorch.members import Owner, Weight
from mxdc.exporters.pytorch.ordering import argument_order, reading_order
from mxdc.exporters.pytorch.registry import CONVERTERS, Call
from mxdc.exporters.pytorch.spelling import NUMBERED, Identifiers, call_of
from mxdc.exporters.pytorch.stubs import stub_lines
from mxdc.exporters.registry import Converter, Refusal
from mxdc.inference.solving import solve_shapes
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.name_blocks import shared_prefix
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.tensor.join import Concat
from mxdc.ops.tensor.reshape import View
from mxdc.runs.script_options import ARGUMENT, BLOCKS

_GLUON_CONSTANT = re.compile(r"Constant_(.*_)?\d+")  # its initializer's name is all that a saved graph tells of one
# A variable that an operator reads as one of these inputs is named after it.
_VARIABLE_NAMES = {
    "weight": "weight", "bias": "bias", "length": "lengths", "sequence_length": "lengths", "condition": "mask",
    "indices": "indices", "state": "state", "state_cell": "cell", "anchors": "anchors", "rois": "rois",
    "queries_keys_values": "qkv", "attention": "attention",
}  # fmt: skip
_WITHOUT_ARITHMETIC = ("uint16", "uint32", "uint64", "bfloat16")


def _multiplier(node: Node, key: str) -> float:
    text = node.op.text.get(f"__{key}__", node.op.text.get(key, "1"))
    try:
        return float(text)
    except ValueError:
        raise MxdcError("bad-graph", f"`{node.name}`: its `{key}` is {text!r:.80}, but must be a number") from None


def _owners(node: Node) -> tuple[Owner, ...]:
    return tuple(Owner(*part.partition(":")[::2]) for part in node.op.text.get(BLOCKS, "").split())


def _weight(model: ModelState, node: Node) -> Weight:
    is_frozen = node.op.text.get("__grad_req__") == "null"
    return Weight(
        node.name,
        model.bindings.weights[node.name],
        model.facts.dtypes[node.entry],
        is_state=model.roles[node.entry] == "aux" or bool(_GLUON_CONSTANT.fullmatch(node.op.text.get("__init__", ""))),
        lr_mult=0 if is_frozen else _multiplier(node, "lr_mult"),
        wd_mult=_multiplier(node, "wd_mult") if {"wd_mult", "__wd_mult__"} & node.op.text.keys() else None,
        owners=_owners(node),
    )


def _joined_weights(node: Node, facts: Facts, inputs: Sequence[Operand]) -> tuple[Weight, ...]:
    """Gluon flattens and joins the weights of a recurrent layer on each call."""
    if isinstance(node.op, View):
        return inputs[0].joined
    if isinstance(node.op, Concat) and len(facts.shapes[node.entry] or ()) == 1 and all(x.joined for x in inputs):
        return tuple(weight for x in inputs for weight in x.joined)
    return ()


class TorchConversion(Conversion[Operand]):
    target = "PyTorch"
    receiver = "`forward`"
    missing_output = "has an output in use that PyTorch does not give"
    converters = CONVERTERS
    modes = (False, True)
    advice = "--allow-missing writes a function that raises for each, and --output NODE exports the part before them"

    def __init__(self, prepared: Prepared) -> None:
        super().__init__()
        model = self._model = prepared.shapes_only
        self._inputs = prepared.inputs
        weights = [name for name in model.variable_names if name in model.bindings.weights]
        is_one_layer = len({name.rpartition("_")[0] for name in weights}) < 3
        # Where most layers are only numbered in a container, as in a model zoo, the weights' names say more.
        layers = [owners[-2].attribute for node in model.graph.variables if (owners := _owners(node))[1:]]
        script_names = 2 * sum(name.isidentifier() for name in layers) > len(layers)
        self._draft = Draft("" if is_one_layer else shared_prefix(weights), script_names)
        self._stub_names = Identifiers(())

    @classmethod
    def obstacle(cls, op: Op) -> str | None:
        why = super().obstacle(op)
        return "is a loss head inside a subgraph" if why and is_loss_head(type(op)) else why

    def draft(self, logits: Mapping[int, int]) -> Draft:
        """`logits` holds entries by output. The nodes that cannot be written are in `refused`, and have stubs."""
        graph = self._model.graph
        draft = self._draft
        by_name: dict[str, Operand] = {}  # variables of one name are one variable
        for node in graph.variables:
            if node.name not in by_name:
                by_name[node.name] = self._variable(node)
            draft.entries[node.entry] = by_name[node.name]
        draft.inputs = {name: draft.inputs[name] for name in argument_order(list(draft.inputs))}
        draft.outputs = self.walk(graph, self._model.facts, draft.entries)
        draft.heads = graph.heads
        draft.logits = {index: draft.entries[entry] for index, entry in logits.items()}
        draft.roles |= {x.code: "logits" for x in draft.logits.values() if x not in draft.outputs}
        return draft

    def _variable(self, node: Node) -> Operand:
        facts = self._model.facts
        draft = self._draft
        operand = Operand(
            draft.placeholder(node.op.text.get(ARGUMENT, node.name)),
            facts.shapes[node.entry] or (),
            facts.dtypes[node.entry],
        )
        if facts.stypes[node.entry] != DENSE:
            draft.remark("Sparse arrays are dense here.", node.name)
        if node.name not in self._model.bindings.weights:
            draft.inputs[node.name] = operand
            return operand
        weight = draft.weights[operand.code] = _weight(self._model, node)
        return replace(operand, weight=weight, joined=(weight,), is_learned=weight.is_trained)

    def _order(self, graph: Graph) -> Iterable[Node]:
        return reading_order(graph, self._model.bindings.weights)

    def _left_out(self, node: Node, facts: Facts, values: Mapping[int, Operand], reason: str) -> list[Operand]:
        inputs = [values[entry] for entry in node.inputs]
        results = [
            Operand(self._draft.placeholder(node.name), facts.shapes[entry] or (), facts.dtypes[entry])
            for entry in node.outputs
        ]
        name = self._stub_names.new(f"missing_{Identifiers((), self._draft.prefix).stem(node.name, 40)}")
        self._draft.stubs.append(stub_lines(name, node, facts, reason))
        self._draft.add(f"{', '.join(map(str, results))} = {call_of(name, *inputs)}")
        return results

    def _apply(self, converter: Converter, node: Node, facts: Facts, values: Mapping[int, Operand]) -> list[Operand]:
        for entry in (*node.inputs, *node.outputs):
            if facts.dtypes[entry] in _WITHOUT_ARITHMETIC:
                raise Refusal(f"works in {facts.dtypes[entry]}, which is not written")
        inputs = [values[entry] for entry in node.inputs]
        call = Call(
            node.op,
            facts.shapes[node.entry] or (),
            facts.dtypes[node.entry],
            self._subgraphs(node, facts),
            partial(self._walk_inside, node),
            node.name,
            self._draft,
            partial(self._inferred_size, node, facts),
        )
        for x, slot in zip(inputs, node.op.inputs, strict=True):
            if slot in _VARIABLE_NAMES:
                self._draft.roles[x.code] = _VARIABLE_NAMES[slot]
        written = converter.function(call, *inputs[: converter.reads])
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

    @cached_property
    def _weight_bound_sizes(self) -> DynamicSizes:
        """Return the sizes that follow from the weights and the inputs' ranks alone."""
        graph = self._model.graph
        facts = self._model.facts.copy()
        seeds: dict[int, tuple[Shape, str]] = {
            node.entry: (facts.shapes[node.entry] or (), "") for node in graph.variables
        }
        seeds |= {node.entry: (tuple(UNKNOWN for _ in seeds[node.entry][0]), "") for node in self._inputs}
        facts.shapes = list(solve_shapes(graph, seeds).table)
        return DynamicSizes(graph, facts, self._inputs)

    def _inferred_size(self, node: Node, facts: Facts, axis: int) -> str:
        made = self._draft.entries
        size = (facts.shapes[node.entry] or ())[axis]
        if not self._inside:
            loose = self._weight_bound_sizes.facts.shapes[node.entry]
            if loose and loose[axis] is not UNKNOWN:
                return str(loose[axis])
            if source := self._weight_bound_sizes.source((node.entry, axis), made):
                (entry, its_axis), factor = source
                dim = made[entry].dims[its_axis]
                return dim if factor == 1 else f"{dim} * {factor}"
        if size is UNKNOWN:
            raise Refusal(UNPROVEN_SIZE)
        self._draft.remark(FIXED_SIZE, node.name)
        return str(size)
