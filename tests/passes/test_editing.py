"""An editable graph's readers and `replace`, against their definitions, under random edits."""

import random
from unittest.mock import patch

import pytest

from mxdc.inference.infer import infer_from_specs
from mxdc.passes.backends import editable_node
from mxdc.passes.backends.editable import EditableGraph
from mxdc.passes.backends.editable_node import as_output, depth_first
from support.graphs import Sketch


def editable(length):
    sketch = Sketch()
    x = sketch.var("data", (2,))
    for _ in range(length):
        x = sketch.add("elemwise_add", sketch.add("sin", x), x)
    graph = sketch.graph(x)
    return EditableGraph(graph, infer_from_specs(graph, {}))


def sources(node):
    return [as_output(each).node for each in node.inputs]


@pytest.mark.parametrize("seed", range(30))
def test_random_edits(seed):
    rng, graph = random.Random(seed), editable(8)
    known = graph.nodes
    for _ in range(40):
        live = list(depth_first(graph.outputs))
        node, other = rng.choice(known), rng.choice(known)
        behind_other = set(depth_first([other]))
        edit = rng.randrange(5)
        if edit == 0:
            known.append(graph.add("elemwise_add", "new", node, other))
        elif edit == 1 and node.inputs and node not in behind_other:
            node.inputs[0] = other
        elif edit == 2 and node.inputs and node not in behind_other:
            node.inputs = [*node.inputs[1:], other]
        elif edit == 3:
            graph.outputs.append(other) if len(graph.outputs) < 3 else graph.outputs.pop(0)
        else:
            expected = {
                each: [other if source is node and each not in behind_other else source for source in sources(each)]
                for each in live
            }
            graph.replace(node, other)
            assert {each: sources(each) for each in live} == expected
        live = list(depth_first(graph.outputs))
        for each in known:
            assert set(graph.readers(each)) == {reader for reader in live if each in sources(reader)}


def test_an_edit_looks_only_at_its_neighbours():
    def looks(length):
        graph = editable(length)
        with patch.object(editable_node, "as_output", wraps=as_output) as counted:
            for node in graph.nodes:
                if node.op == "sin" and graph.readers(node):
                    graph.replace(node, graph.add("cos", "new", node.inputs[0]))
                elif node.inputs:
                    graph.replace(node, graph.add("relu", "after", node))
        return counted.call_count

    assert looks(200) < 11 * looks(20)
