"""Random graphs over 3x3 arrays, rich in shared gradient entries, with a reference that shares no code with mxdc."""

import random
from typing import NamedTuple

import numpy as np

from support.graphs import Sketch

SHAPE = (3, 3)

# name: (attributes, forward, the gradient of each input from dy and the inputs)
OPERATORS = {
    "elemwise_add": ({}, lambda a, b: a + b, lambda dy, a, b: (dy, dy)),
    "elemwise_sub": ({}, lambda a, b: a - b, lambda dy, a, b: (dy, -dy)),
    "elemwise_mul": ({}, lambda a, b: a * b, lambda dy, a, b: (dy * b, dy * a)),
    "broadcast_add": ({}, lambda a, b: a + b, lambda dy, a, b: (dy, dy)),
    "dot": ({}, lambda a, b: a @ b, lambda dy, a, b: (dy @ b.T, a.T @ dy)),
    "add_n": ({"num_args": 3}, lambda a, b, c: a + b + c, lambda dy, a, b, c: (dy, dy, dy)),
    "sin": ({}, np.sin, lambda dy, a: (dy * np.cos(a),)),
    "tanh": ({}, np.tanh, lambda dy, a: (dy / np.cosh(a) ** 2,)),
    "square": ({}, np.square, lambda dy, a: (2 * a * dy,)),
    "negative": ({}, np.negative, lambda dy, a: (-dy,)),
    "Activation": ({"act_type": "relu"}, lambda a: np.maximum(a, 0), lambda dy, a: (dy * (a > 0),)),
    "_mul_scalar": ({"scalar": 0.5}, lambda a: a / 2, lambda dy, a: (dy / 2,)),
    "_plus_scalar": ({"scalar": 0.25}, lambda a: a + 0.25, lambda dy, a: (dy,)),
    "_copy": ({}, lambda a: a, lambda dy, a: (dy,)),
    "Reshape": ({"shape": SHAPE}, lambda a: a, lambda dy, a: (dy,)),
    "transpose": ({}, lambda a: a.T, lambda dy, a: (dy.T,)),
    "reverse": ({"axis": 1}, lambda a: a[:, ::-1], lambda dy, a: (dy[:, ::-1],)),
    "clip": ({"a_min": -0.7, "a_max": 0.7}, lambda a: a.clip(-0.7, 0.7), lambda dy, a: (dy * (abs(a) <= 0.7),)),
    "BlockGrad": ({}, lambda a: a, lambda dy, a: (0 * dy,)),
}


class RandomCase(NamedTuple):
    sketch: Sketch
    heads: list
    reqs: dict
    values: dict
    head_grads: list
    initial_grads: dict

    def model(self):
        return self.sketch.model(*self.heads).given(self.values)

    def reference(self):
        """The outputs, and the gradients whose req is not null, by textbook backpropagation in float64."""
        nodes, values = self.sketch.nodes, []
        for node in nodes:
            inputs = [values[source] for source, *_ in node["inputs"]]
            values.append(OPERATORS[node["op"]][1](*inputs) if inputs else self.values[node["name"]].astype(float))
        grads = [np.zeros(SHAPE) for _ in nodes]
        for (head, *_), grad in zip(self.heads, self.head_grads, strict=True):
            grads[head] += grad
        for node, dy in reversed(list(zip(nodes, grads, strict=True))):
            sources = [source for source, *_ in node["inputs"]]
            terms = OPERATORS[node["op"]][2](dy, *(values[source] for source in sources)) if sources else ()
            for source, term in zip(sources, terms, strict=True):
                grads[source] += term
        by_name = {node["name"]: grad for node, grad in zip(nodes, grads, strict=True)}
        wanted = {name: req for name, req in self.reqs.items() if req != "null"}
        gradients = {name: by_name[name] + (req == "add") * self.initial_grads[name] for name, req in wanted.items()}
        return [values[head] for head, *_ in self.heads], gradients


def _in_saved_order(sketch, heads):
    """Only what the heads need, depth first, as MXNet saves a graph."""
    ordered, made = Sketch(), {}

    def visit(index):
        if index not in made:
            node = sketch.nodes[index]
            inputs = [visit(source) for source, *_ in node["inputs"]]
            made[index] = ordered.add(node["op"], *inputs, name=node["name"], **node.get("attrs", {}))
        return made[index]

    return ordered, [visit(head) for head, *_ in heads]


def random_case(seed, dtype="float32"):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    sketch, results = Sketch(), []
    popular = sketch.var("v0")
    variables = [popular]
    has_long_sum = choose.random() < 0.1

    def operand():
        if results and choose.random() < 0.65:
            return results[-1] if choose.random() < 0.6 else choose.choice(results)
        if choose.random() < 0.7:
            variables.append(sketch.var(f"v{len(variables)}"))
            return variables[-1]
        return choose.choice(variables)

    for step in range(choose.randint(10, 14) if has_long_sum else choose.randint(1, 9)):
        if has_long_sum and results and choose.random() < 0.8:
            use = choose.choice([None, None, "sin", "square", "_mul_scalar", "tanh", "clip", "Reshape"])
            term = popular if use is None else sketch.add(use, popular, name=f"t{step}", **OPERATORS[use][0])
            join = choose.choice(["elemwise_add", "elemwise_add", "elemwise_sub", "elemwise_mul"])
            results.append(sketch.add(join, *choose.sample([results[-1], term], 2), name=f"n{step}"))
            continue
        name = "elemwise_add" if choose.random() < 0.3 else choose.choice(list(OPERATORS))
        attrs, forward, _ = OPERATORS[name]
        inputs = [operand() for _ in range(getattr(forward, "nin", None) or forward.__code__.co_argcount)]
        if results and results[-1] not in inputs and len(inputs) > 1:
            inputs[choose.randrange(len(inputs))] = results[-1]
        results.append(sketch.add(name, *inputs, name=f"n{step}", **attrs))
    extra = [choose.choice(results + variables[:1])] * (choose.random() < 0.25)
    sketch, heads = _in_saved_order(sketch, [results[-1], *extra])

    names = [node["name"] for node in sketch.nodes if node["op"] == "null"]
    reqs = {name: choose.choice(["write", "write", "null", "add"]) for name in names}
    if set(reqs.values()) == {"null"}:
        reqs[choose.choice(names)] = "write"

    def draw():
        return rng.uniform(-1, 1, SHAPE).astype(dtype)

    values, initial = ({name: draw() for name in names} for _ in range(2))
    return RandomCase(sketch, heads, reqs, values, [draw() for _ in heads], initial)
