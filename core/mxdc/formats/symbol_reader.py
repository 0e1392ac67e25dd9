"""Symbol JSON of every MXNet version, to a `Graph`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mxdc import limits
from mxdc.diagnostics import MxdcError, counted, did_you_mean, quoted, warn
from mxdc.formats import legacy, sniff
from mxdc.formats.files import Bytes
from mxdc.formats.json_text import parse_json, too_deep, too_many_nodes
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Dialect, Graph, Node
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.ops.base.registry import create
from mxdc.ops.base.scope import OpError

_OTHER_TOOLS = {
    "class_name": "a Keras model",
    "keras_version": "a Keras model",
    "modelTopology": "a TensorFlow.js model",
    "model_type": "a Hugging Face configuration",
    "learner": "an XGBoost model",
    "cells": "a Jupyter notebook",
}


def read_graph(data: Bytes, name: str) -> Graph:
    if data[:2] == sniff.GZIP_MAGIC:
        from mxdc.formats.archives import gunzip

        data = gunzip(data, name, limits.GRAPH_BYTES)
    if sniff.is_weights(data):
        raise sniff.weights_in_place_of_graph(name)
    sniff.refuse_impostor(data, name, "an MXNet graph")
    return graph_from_json(parse_json(data, name), name)


def graph_from_json(document: Any, name: str) -> Graph:
    if not isinstance(document, dict) or not isinstance(document.get("nodes"), list) or "heads" not in document:
        keys = document if isinstance(document, dict) else {}
        known = [f"it looks like {what}" for key, what in _OTHER_TOOLS.items() if key in keys]
        message = f"`{name}` is JSON, but not an MXNet graph: it has no `nodes` and `heads`"
        raise MxdcError("bad-file", message, notes=known[:1])
    reader = _Reader(name, _dialect(document.get("attrs")))
    graph = reader.graph(document, "", 0)
    reader.report()
    return graph


def _dialect(attrs: Any) -> Dialect:
    def number(key: str, default: int) -> int:
        pair = attrs.get(key) if isinstance(attrs, dict) else None
        value = pair[-1] if isinstance(pair, list) and pair else pair
        return (
            int(value)
            if isinstance(value, int) or (isinstance(value, str) and value.isdecimal() and len(value) < 9)
            else default
        )

    return Dialect(number("mxnet_version", 800), bool(number("is_np_shape", 0)))


class _OutOfOrder(Exception):
    """A node reads one that the file lists later."""


class _Reader:
    def __init__(self, source: str, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        self.ops: dict[tuple[object, ...], Op] = {}  # each distinct set of attributes is parsed once
        self.unknown_keys: dict[tuple[str, str], tuple[str, Op]] = {}
        self.unknown_ops: dict[str, None] = {}
        self.handed_down: dict[Op, dict[int, dict[str, str]]] = {}
        self.node_count = 0

    def report(self) -> None:
        for (spelling, key), (path, op) in list(self.unknown_keys.items())[:20]:
            message = f"{spelling} has no attribute `{key}`, which `{path}` sets; it has no effect"
            warn("unknown-attribute", message, place=self.source, help=did_you_mean(key, op.attributes()))
        if self.unknown_ops:
            message = f"{counted(len(self.unknown_ops), 'unknown operator')}: {quoted(self.unknown_ops)}"
            warn(
                "unknown-operator",
                message,
                place=self.source,
                help="they can be listed and drawn; to run them, see --load",
            )

    def error(self, index: int, raw: Any, prefix: str, problem: str, help: str | None = None) -> MxdcError:
        who = f"node {index}"
        if isinstance(raw, dict) and isinstance(raw.get("name"), str):
            who = f"`{prefix}{raw['name']}`" + (f" ({raw['op']})" if isinstance(raw.get("op"), str) else "")
        place = f"{self.source}, node {index}" + (f" inside `{prefix[:-1]}`" if prefix else "")
        return MxdcError("bad-graph", f"{who}: {problem}", place=place, help=help)

    def graph(self, document: dict[str, Any], prefix: str, depth: int) -> Graph:
        raw_nodes, heads = document["nodes"], document["heads"]
        self.node_count += len(raw_nodes)
        if self.node_count > limits.NODES:
            raise too_many_nodes(self.source)
        if not isinstance(heads, list) or not heads:
            raise MxdcError("bad-graph", f"`{self.source}` has no outputs: `{prefix}heads` must be a list of entries")
        try:
            return self._build(raw_nodes, heads, range(len(raw_nodes)), prefix, depth)
        except _OutOfOrder:
            return self._build(raw_nodes, heads, list(self._sorted(raw_nodes, prefix)), prefix, depth)

    def _build(self, raw_nodes: list[Any], heads: list[Any], order: Any, prefix: str, depth: int) -> Graph:
        builder = GraphBuilder(self.dialect, self.source)
        entry_of = self._entry
        op_of = self._op
        add = builder.add
        made: list[Node | None] = [None] * len(raw_nodes)
        used_outputs: dict[int, int] | None = None
        for index in order:
            raw = raw_nodes[index]
            try:
                name = raw["name"]
                op_name = raw["op"]
                references = raw.get("inputs", [])
                if not (type(name) is type(op_name) is str and type(references) is list):
                    raise TypeError
            except (KeyError, TypeError):
                raise self.error(
                    index, raw, prefix, "a node needs `op` and `name` as text, and `inputs` as a list"
                ) from None
            try:
                inputs = [entry_of(reference, made) for reference in references]
                op = op_of(raw, len(inputs), prefix, depth)
                if len(inputs) != len(op.inputs):
                    inputs += self._missing_inputs(builder, op, name, len(inputs))
                if op in self.handed_down:
                    self._hand_down(op, [builder.producers[entry] for entry in inputs])
                if type(op) is Unknown:
                    used_outputs = _used_outputs(raw_nodes, heads) if used_outputs is None else used_outputs
                    op = op.with_outputs(used_outputs.get(index, 1))
            except OpError as error:
                raise self.error(index, raw, prefix, str(error), error.help) from None
            made[index] = add(op, name, inputs, op.text.get("__origin__"))
            if len(builder.producers) > limits.ENTRIES:
                raise MxdcError("limit", f"`{self.source}` has more node outputs than the limit of {limits.ENTRIES:,}")
        try:
            return builder.finish([self._entry(reference, made) for reference in heads])
        except OpError as error:
            raise MxdcError("bad-graph", f"`{prefix}heads`: {error}", place=self.source) from None

    def _hand_down(self, op: Op, sources: list[Node]) -> None:
        for index, attributes in self.handed_down[op].items():
            source = sources[index]
            if source.is_variable:
                own = {key: value for key, value in source.op.text.items() if key == "__init__"}
                source.op = source.op.with_text(attributes | own)

    @staticmethod
    def _entry(reference: Any, made: list[Node | None]) -> int:
        if type(reference) is not list or len(reference) < 2 or not type(reference[0]) is type(reference[1]) is int:
            raise OpError(f"{reference!r:.60} is not an entry such as [node, output, version]")
        index, output = reference[0], reference[1]
        if not 0 <= index < len(made):
            raise OpError(f"it reads node {index}, which is out of range: there are {counted(len(made), 'node')}")
        node = made[index]
        if node is None:
            raise _OutOfOrder
        if output and not 0 <= output < len(node.op.outputs):
            has = counted(len(node.op.outputs), "output")
            raise OpError(f"it reads output {output} of `{node.name}`, which is out of range: that node has {has}")
        return int(node.entry + output)

    def _op(self, raw: dict[str, Any], arity: int, prefix: str, depth: int) -> Op:
        text = raw.get("attrs")
        if text is None or "param" in raw or "attr" in raw or type(text) is not dict:
            parts = [raw[key] for key in ("param", "attr", "attrs") if raw.get(key) is not None]
            if any(type(part) is not dict for part in parts):
                raise OpError("its attributes must be a JSON object")
            text = {key: value for part in parts for key, value in part.items()}
        if raw.get("subgraphs"):
            return self._parse(raw, text, arity, prefix, self._subgraphs(raw, prefix, depth + 1))
        key = (raw["op"], arity, *text.items())
        try:
            return self.ops[key]
        except KeyError:
            op = self._parse(raw, text, arity, prefix, ())
            if all(type(value) is str for value in text.values()):  # 1, 1.0 and true are one key to Python
                self.ops[key] = op
            return op
        except TypeError:  # a list where MXNet writes text
            return self._parse(raw, text, arity, prefix, ())

    def _parse(
        self, raw: dict[str, Any], text: dict[str, Any], arity: int, prefix: str, subgraphs: tuple[Graph, ...]
    ) -> Op:
        try:
            spelled = {key: attribute_text(value) for key, value in text.items()}
        except RecursionError:
            raise too_deep(self.source) from None
        op = create(*legacy.upgraded(raw["op"], spelled, self.dialect), arity, self.dialect, subgraphs)
        if handed := legacy.handed_down(op, spelled):
            self.handed_down[op] = handed
        if isinstance(op, Unknown):
            self.unknown_ops[op.label] = None
        for key in op.unknown_keys():
            self.unknown_keys.setdefault((op.spelling, key), (prefix + raw["name"], op))
        return op

    def _subgraphs(self, raw: dict[str, Any], prefix: str, depth: int) -> tuple[Graph, ...]:
        if depth > limits.SUBGRAPH_DEPTH:
            raise too_deep(self.source)
        documents = raw["subgraphs"]
        if type(documents) is not list or not all(
            type(each) is dict and type(each.get("nodes")) is list and "heads" in each for each in documents
        ):
            raise OpError("`subgraphs` must be a list of graphs, each with `nodes` and `heads`")
        return tuple(self.graph(document, f"{prefix}{raw['name']}/", depth) for document in documents)

    def _missing_inputs(self, builder: GraphBuilder, op: Op, name: str, given: int) -> list[int]:
        missing = op.inputs[given:]
        if not (missing and legacy.lacks_states(self.dialect) and set(op.roles()[given:]) == {"aux"}):
            takes = f"{len(op.inputs)} ({', '.join(op.inputs[:8])})" if op.inputs else "none"
            raise OpError(f"it has {counted(given, 'input')}, but with these attributes it takes {takes}")
        return [builder.add(create("null", {}, 0, self.dialect), f"{name}_{slot}").entry for slot in missing]

    def _sorted(self, raw_nodes: list[Any], prefix: str) -> Iterator[int]:
        """File indices with each node after its inputs, for a file that was edited by hand."""
        done: set[int] = set()
        for root in range(len(raw_nodes)):
            path = {} if root in done else {root: _sources(raw_nodes[root])}
            while path:
                index = next(reversed(path))
                source = next(
                    (each for each, _ in path[index] if 0 <= each < len(raw_nodes) and each not in done), None
                )
                if source is None:
                    path.popitem()
                    done.add(index)
                    yield index
                elif source in path:
                    loop = [str(raw_nodes[each].get("name")) for each in list(path)[list(path).index(source) :]]
                    raise self.error(
                        source, raw_nodes[source], prefix, f"it depends on itself, in a cycle of {quoted(loop)}"
                    )
                else:
                    path[source] = _sources(raw_nodes[source])


def _pairs(references: Any) -> Iterator[tuple[int, int]]:
    """The well-formed entries; the others are reported when their node is built."""
    if type(references) is list:
        for reference in references:
            if type(reference) is list and len(reference) >= 2 and type(reference[0]) is type(reference[1]) is int:
                yield reference[0], reference[1]


def _sources(raw: Any) -> Iterator[tuple[int, int]]:
    return _pairs(raw.get("inputs") if type(raw) is dict else None)


def _used_outputs(raw_nodes: list[Any], heads: list[Any]) -> dict[int, int]:
    used: dict[int, int] = {}
    for index, output in (*_pairs(heads), *(pair for raw in raw_nodes for pair in _sources(raw))):
        if output < limits.NODE_OUTPUTS:
            used[index] = max(used.get(index, 1), output + 1)
    return used
