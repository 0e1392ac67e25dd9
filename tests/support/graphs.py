"""Writing small graphs in a few lines."""

import json

import mxdc
from mxdc.formats.symbol_reader import graph_from_json
from mxdc.ops.base.attributes import attribute_text


class Sketch:
    """Collects nodes as symbol JSON. `add` returns an entry; `output(entry, 1)` is the same node's next one."""

    def __init__(self, version=10901, np_shape=False):
        self.nodes = []
        self.attrs = {"mxnet_version": ["int", version]} | ({"is_np_shape": ["int", 1]} if np_shape else {})

    def var(self, name, shape=None, **attrs):
        return self.add("null", name=name, **attrs, **({} if shape is None else {"__shape__": shape}))

    def add(self, op, /, *inputs, name=None, subgraphs=None, **attrs):
        node = {"op": op, "name": name or f"{op.lstrip('_').lower()}{len(self.nodes)}", "inputs": list(inputs)}
        if attrs:
            node["attrs"] = {key: attribute_text(value) for key, value in attrs.items()}
        if subgraphs:
            node["subgraphs"] = subgraphs
        self.nodes.append(node)
        return [len(self.nodes) - 1, 0, 0]

    def document(self, *heads):
        """The heads default to the last node."""
        return {
            "nodes": self.nodes,
            "arg_nodes": [index for index, node in enumerate(self.nodes) if node["op"] == "null"],
            "heads": list(heads) or [[len(self.nodes) - 1, 0, 0]],
            "attrs": self.attrs,
        }

    def graph(self, *heads):
        return graph_from_json(self.document(*heads), "sketch.json")

    def model(self, *heads, weights=None):
        return mxdc.Model(self.graph(*heads), weights)

    def save(self, path, *heads):
        path.write_text(json.dumps(self.document(*heads)))
        return path


def output(entry, index):
    return [entry[0], index, 0]
