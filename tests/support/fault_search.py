"""Random graphs over all measured operators, with shared layers, long sums and control flow, and random reqs.

Every value between two steps is a 4x4 array. A step is one of the tests' examples: its inputs are the example's own
values, moved a little by earlier results so that they stay valid, and its outputs are folded back to 4x4.
"""

import random
from functools import cache
from typing import NamedTuple

import numpy as np

import mxdc
from mxdc.hazards.mxnet.measured import table
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext
from support.comparable import draws_numbers, outputs_are_comparable
from support.examples import all_examples
from support.graphs import Sketch, output
from support.mxnet_gradients import Job, agree, ask_mxnet

SHAPE = (4, 4)
CELLS = 16
PLAIN_UNARY = {
    "sin": {}, "tanh": {}, "negative": {}, "_copy": {}, "transpose": {}, "hard_sigmoid": {}, "BlockGrad": {},
    "_plus_scalar": {"scalar": 0.25}, "_mul_scalar": {"scalar": 0.5}, "Reshape": {"shape": SHAPE}, "softmax": {},
    "clip": {"a_min": -0.7, "a_max": 0.7}, "reverse": {"axis": 1}, "Activation": {"act_type": "softrelu"},
}  # fmt: skip
PLAIN_BINARY = ("elemwise_add",) * 4 + ("elemwise_sub", "elemwise_mul", "broadcast_add", "broadcast_mul", "dot")


class Form(NamedTuple):
    example: object
    values: list
    outputs: list
    moved: list  # the inputs that earlier results may move


def _form(example):
    op = example.op()
    measured = table().get(op.name)
    if measured is None or "1.9.1" not in measured.forms or example.subgraphs or example.stypes or op.makes_sparse:
        return None
    if not outputs_are_comparable(example) or (example.numpy and not example.op_name.startswith("_np")):
        return None
    example = example._replace(training=True)
    op = example.op()
    values = example.values()
    if op.data_dependent or draws_numbers(op) or not all(value.ndim and 0 < value.size <= 600 for value in values):
        return None
    outputs = call_now(op, values, RunContext())[: op.visible_outputs]
    moved = [
        slot
        for slot, (value, flows) in enumerate(zip(values, op.differentiable_inputs(), strict=True))
        if flows and value.dtype == np.float32 and slot not in (*example.symmetric, *example.fixed)
        if not np.array_equal(value, value.round())  # whole numbers are indices or sizes, or sit on a kink
    ]
    is_usable = moved and all(y.size and np.isfinite(y).all() for y in outputs)
    return Form(example, values, outputs, moved) if is_usable and op.gradient_kind != "zero" else None


def _forward_job(form, spelling):
    sketch = Sketch(10901, form.example.dialect.np_shape)
    inputs = {f"x{index}": value for index, value in enumerate(form.values)}
    node = sketch.add(spelling, *map(sketch.var, inputs), **form.example.attrs)
    return Job(sketch.document(*(output(node, index) for index in range(len(form.outputs)))), inputs, {}, [], {})


@cache
def _runnable_forms():
    """Those whose outputs MXNet 1.9.1 gives as we do, each under a name that it knows."""
    spelled = [
        (form, spelling)
        for form in filter(None, map(_form, all_examples()))
        for spelling in (form.example.op_name, *(name for name in form.example.op().aliases if name.startswith("_np_")))
    ]
    (answers,) = ask_mxnet([[_forward_job(form, spelling) for form, spelling in spelled]])
    return [
        form._replace(example=form.example._replace(op_name=spelling, numpy=form.example.dialect.np_shape))
        for (form, spelling), answer in zip(spelled, answers, strict=True)
        if not answer.error and all(map(agree, answer.outputs, form.outputs))
    ]


@cache
def forms_by_operator(numpy):
    found = {}
    for form in _runnable_forms():
        if form.example.numpy == numpy:
            found.setdefault(form.example.op().name, []).append(form)
    return found


class _Scope:
    """One graph. A subgraph reads the values of the graph around it through variables of its own."""

    def __init__(self, maker, outer=None):
        self.maker = maker
        self.outer = outer
        self.sketch = Sketch()
        self.add = self.sketch.add
        self.results = []
        self.imported = {}  # by variable name: the entry of the outer graph
        self.known = {}

    def variable(self, name):
        """One of the outermost graph's."""
        if name not in self.known:
            self.known[name] = self.sketch.var(name)
            if self.outer is not None:
                self.imported[name] = self.outer.variable(name)
        return self.known[name]

    def take(self, entry):
        name = f"taken{next(self.maker.serials)}"
        self.imported[name] = entry
        self.results.append(self.sketch.var(name))
        return name


class _Maker:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.rng = np.random.RandomState(seed)
        self.numpy = self.dice.random() < 0.3
        self.serials = iter(range(10**6))
        self.values = {}
        self.squares = []  # the names of the 4x4 variables
        self.layers = {}  # by operator: the form and its variables, for a second use

    def new_variable(self, value):
        name = f"v{len(self.values)}"
        self.values[name] = value
        return name

    def operand(self, scope):
        dice = self.dice
        if scope.results and dice.random() < 0.6:
            return scope.results[-1] if dice.random() < 0.6 else dice.choice(scope.results)
        if not self.squares or dice.random() < 0.5:
            self.squares.append(self.new_variable(self.rng.uniform(-1, 1, SHAPE).astype("float32")))
            return scope.variable(self.squares[-1])
        return scope.variable(dice.choice(self.squares))

    def latest(self, scope):
        return scope.results[-1] if scope.results else self.operand(scope)

    def resized(self, scope, entry, size, shape):
        count = int(np.prod(shape))
        flat = scope.add("tile", scope.add("Reshape", entry, shape=(-1,)), reps=(-(-count // size),))
        return scope.add("Reshape", scope.add("slice_axis", flat, axis=0, begin=0, end=count), shape=shape)

    def folded(self, scope, entry, value):
        rows = -(-value.size // CELLS)
        entry = entry if value.dtype == np.float32 else scope.add("Cast", entry, dtype="float32")
        scaled = scope.add("_div_scalar", self.resized(scope, entry, value.size, (rows, *SHAPE)), scalar=rows)
        return scope.add("sin", scope.add("sum", scope.add("_div_scalar", scaled, scalar=1 + abs(value).max()), axis=0))

    def measured_step(self, scope):
        dice = self.dice
        if self.layers and dice.random() < 0.25:
            form, names = dice.choice(list(self.layers.values()))
        else:
            operator = dice.choice(list(forms_by_operator(self.numpy)))
            form = dice.choice(forms_by_operator(self.numpy)[operator])
            names = list(map(self.new_variable, form.values))
            self.layers[operator] = form, names
        inputs = list(map(scope.variable, names))
        for slot in form.moved:
            if dice.random() < (0.6 if slot == 0 else 0.2):
                nudge = scope.add("_mul_scalar", scope.add("tanh", self.latest(scope)), scalar=0.02)
                nudge = self.resized(scope, nudge, CELLS, form.values[slot].shape)
                inputs[slot] = scope.add(dice.choice(["broadcast_add", "elemwise_sub"]), inputs[slot], nudge)
        node = scope.add(form.example.op_name, *inputs, **form.example.attrs)
        result = self.folded(scope, node, form.outputs[0])
        for index, value in list(enumerate(form.outputs))[1:]:
            if value.dtype.kind == "f" and dice.random() < 0.6:
                result = scope.add("elemwise_sub", result, self.folded(scope, output(node, index), value))
        return scope.add(dice.choice(PLAIN_BINARY), result, self.latest(scope))

    def plain_step(self, scope):
        dice = self.dice
        if dice.random() < 0.4:
            name = dice.choice(list(PLAIN_UNARY))
            return scope.add(name, self.latest(scope), **PLAIN_UNARY[name])
        operands = [self.latest(scope), self.operand(scope)]
        dice.shuffle(operands)
        return scope.add(dice.choice(PLAIN_BINARY), *operands)

    def dense_step(self, scope):
        if "dense" not in self.values:
            self.values["dense"] = self.rng.uniform(-0.5, 0.5, SHAPE).astype("float32")
            self.values["bias"] = self.rng.uniform(-1, 1, 4).astype("float32")
        return scope.add("FullyConnected", self.latest(scope), *map(scope.variable, ("dense", "bias")), num_hidden=4)

    def long_sum(self, scope):
        popular = self.operand(scope)
        total = self.latest(scope)
        for index in range(self.dice.randint(7, 10)):
            name = self.dice.choice(list(PLAIN_UNARY))
            term = scope.add(name, popular, **PLAIN_UNARY[name]) if index < 4 else popular
            total = scope.add("sin", scope.add(self.dice.choice(PLAIN_BINARY), total, term))
        return total

    def steps(self, scope, count, depth):
        kinds = [self.plain_step, self.measured_step, self.dense_step, self.long_sum]
        kinds += [lambda scope, kind=kind: kind(scope, depth + 1) for kind in (self.foreach, self.loop, self.cond)]
        flow = (1.0, 0.25, 0)[depth]
        for _ in range(count):
            (kind,) = self.dice.choices(kinds, [10, 8, 1.5, 0.5, flow, flow, flow])
            scope.results.append(kind(scope))
        return scope.results[-1]

    def body(self, inner, depth):
        """Now and then it ends in an addition, whose inputs then get the head gradient itself."""
        result = self.steps(inner, self.dice.randint(1, 3), depth)
        joined = inner.add("elemwise_add" if self.dice.random() < 0.5 else "elemwise_mul", result, inner.results[0])
        return joined if self.dice.random() < 0.1 else inner.add("tanh", joined)

    def foreach(self, scope, depth):
        inner = _Scope(self, scope)
        state = inner.take(self.first_state(scope))
        length = self.dice.randint(1, 3)
        row = inner.take(scope.add("stack", *(self.operand(scope) for _ in range(length)), num_args=length))
        emitted = inner.add("sin", inner.results[1])
        graph, names = saved(inner.sketch, [emitted, self.body(inner, depth)])
        others = [name for name in names if name not in (row, state)]
        places = {"in_data_locs": [row], "in_state_locs": [state], "remain_locs": others}
        attrs = {key: tuple(map(names.index, listed)) for key, listed in places.items()}
        inputs = [inner.imported[name] for name in (row, state, *others)]
        counts = {"num_args": len(inputs) + 1, "num_outputs": 2, "num_out_data": 1}
        node = scope.add("_foreach", *inputs, subgraphs=[graph], **attrs, **counts)
        return scope.add("elemwise_mul", scope.add("sum", node, axis=0), output(node, 1))

    def first_state(self, scope):
        return scope.add("_ones", shape=SHAPE, dtype="float32") if self.dice.random() < 0.2 else self.latest(scope)

    def loop(self, scope, depth):
        inner = _Scope(self, scope)
        state = inner.take(self.first_state(scope))
        result = self.body(inner, depth)
        counter = inner.take(scope.add("_zeros", shape=(1,), dtype="float32"))
        graph, names = saved(inner.sketch, [inner.add("_plus_scalar", inner.results[-1], scalar=1), result])
        length = self.dice.randint(1, 3)
        condition = Sketch()
        condition.add("_lesser_scalar", condition.var(counter), scalar=length)
        attrs = {
            "cond_input_locs": (names.index(counter),),
            "func_input_locs": tuple(range(len(names))),
            "func_var_locs": (names.index(counter), names.index(state)),
            "max_iterations": length,
        }
        counts = {"num_args": len(names) + 2, "num_outputs": 2, "num_out_data": 0}
        inputs = [inner.imported[name] for name in names]
        return output(scope.add("_while_loop", *inputs, subgraphs=[condition.document(), graph], **attrs, **counts), 1)

    def cond(self, scope, depth):
        condition = Sketch()
        condition.add("_copy", condition.var("flag"))
        graphs = [condition.document()]
        inputs = {"flag": scope.add("_full", shape=(1,), value=self.dice.randint(0, 1), dtype="float32")}
        shared = self.operand(scope)
        locations = []
        for _ in range(2):
            inner = _Scope(self, scope)
            inner.imported["shared"] = shared
            inner.results.append(inner.sketch.var("shared"))
            if self.dice.random() < 0.5:
                head = self.body(inner, depth)
            else:
                head = inner.add("tanh", inner.add("sin", inner.results[0]))
            graph, names = saved(inner.sketch, [head])
            names = [name if name in self.values or name == "shared" else f"{name}-{len(graphs)}" for name in names]
            inputs |= {name: inner.imported[name.partition("-")[0]] for name in names}
            graphs.append(graph)
            locations.append(tuple(map(list(inputs).index, names)))
        attrs = {"cond_input_locs": (0,), "then_input_locs": locations[0], "else_input_locs": locations[1]}
        return scope.add("_cond", *inputs.values(), subgraphs=graphs, **attrs, num_args=len(inputs) + 3, num_outputs=1)


def saved(sketch, heads):
    """Only what the heads need, depth first as MXNet saves a graph, and the names of its variables in that order."""
    ordered = Sketch()
    made = {}

    def visit(entry):
        index, place, _ = entry
        if index not in made:
            node = sketch.nodes[index]
            inputs = list(map(visit, node["inputs"]))
            made[index] = len(ordered.nodes)
            ordered.nodes.append(node | {"inputs": inputs})
        return [made[index], place, 0]

    document = ordered.document(*map(visit, heads))
    return document, [node["name"] for node in ordered.nodes if node["op"] == "null"]


def model_of(job):
    sketch = Sketch()
    sketch.nodes = job.graph["nodes"]
    sketch.attrs = job.graph["attrs"]
    return sketch.model(*job.graph["heads"]).given(job.inputs)


def random_job(seed):
    maker = _Maker(seed)
    scope = _Scope(maker)
    result = maker.steps(scope, maker.dice.randint(1, 5), 0)
    graph, names = saved(scope.sketch, [result if maker.dice.random() < 0.15 else scope.add("sin", result)])
    graph["attrs"] = Sketch(10901, maker.numpy).attrs
    inputs = {name: maker.values[name] for name in names}
    job = Job(graph, inputs, {}, [maker.rng.uniform(-1, 1, SHAPE).astype("float32")], {}, maker.dice.random() < 0.5)
    if not names:
        return random_job(seed + 10**6)

    # Only those that can have a true gradient get a req: nobody trains labels or indices.
    model = model_of(job)
    useless = {name for each in mxdc.check(model) if each.rule == "zero-gradient" for name in each.nodes}
    trainable = [each["name"] for each in mxdc.plan(model).to_json()["gradients"] if each["req"] != "null"]
    trainable = [name for name in trainable if name not in useless]
    if not trainable:
        return random_job(seed + 10**6)
    choices = maker.dice.choice([["write"], ["write", "write", "null"], ["write", "write", "null", "add"], ["add"]])
    reqs = dict.fromkeys(names, "null") | {name: maker.dice.choice(choices) for name in trainable}
    if set(reqs.values()) == {"null"}:
        reqs[trainable[0]] = "write"
    old = {name: maker.rng.uniform(0.5, 1.5, inputs[name].shape).astype(inputs[name].dtype) for name in trainable}
    return job._replace(reqs=reqs, old_grads=old)
