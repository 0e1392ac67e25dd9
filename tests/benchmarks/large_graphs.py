"""Writes a graph of about N nodes whose input is (2, 16). Usage: chain|wide|ladder N FILE"""

import json
import sys


def large_graph(kind, count):
    nodes = []

    def add(op, *inputs, **attrs):
        nodes.append({"op": op, "name": f"n{len(nodes)}", "inputs": [[each, 0, 0] for each in inputs]})
        if attrs:
            nodes[-1]["attrs"] = {key: str(value) for key, value in attrs.items()}
        return len(nodes) - 1

    last = data = add("null", __shape__=(2, 16))
    if kind == "chain":
        for index in range(count):
            last = add(("_plus_scalar", "_mul_scalar")[index % 2], last, scalar=0.5)
    elif kind == "wide":
        last = add("add_n", *[add("_mul_scalar", data, scalar=index / count) for index in range(count)], num_args=count)
    else:
        for _ in range(count // 5):
            dense = add("FullyConnected", last, add("null"), add("null"), num_hidden=16)
            last = add("elemwise_add", last, add("Activation", dense, act_type="tanh"))
    variables = [index for index, node in enumerate(nodes) if node["op"] == "null"]
    return {"nodes": nodes, "arg_nodes": variables, "heads": [[last, 0, 0]], "attrs": {"mxnet_version": ["int", 10901]}}


if __name__ == "__main__":
    with open(sys.argv[3], "w") as file:
        json.dump(large_graph(sys.argv[1], int(sys.argv[2])), file)
