"""The small graphs around one form of an operator, each of which asks MXNet one question."""

import numpy as np

import mxdc
from mxdc.arrays import spec_of, to_dense
from mxdc.hazards.mxnet.conditions import Use
from support.graphs import Sketch, output
from support.mxnet_gradients import Job


class Bench:
    """One form with its values and its true gradients. The inputs are x0, x1..."""

    def __init__(self, example):
        self.example = example
        self.op = example.op()
        self.values = {f"x{index}": value for index, value in enumerate(example.values())}
        roles = self.op.roles()
        floats = [value.dtype.kind == "f" for value in self.values.values()]
        self.slots = [slot for slot, is_float in enumerate(floats) if is_float and roles[slot] != "aux"]

        sketch, heads = self._sketch(example.op_name)
        model = sketch.model(*heads).given(self.values)
        self.outputs = [to_dense(y) for y in mxdc.run(model, train=example.training).values()]
        self.rng = np.random.RandomState(0)
        self.dys = [self.like(y) for y in self.outputs]
        self.old = {name: self.like(value) for name, value in self.values.items()}
        grads = mxdc.backward(mxdc.plan(model, train=example.training), head_grads=self.dys)
        self.true = {slot: to_dense(grads[f"x{slot}"]) for slot in self.slots}
        self.beside = self.like(self.outputs[0])
        specs = [spec_of(value) for value in (*self.values.values(), *self.outputs)]
        self.use = Use(self.op, specs, example.training, [True] * len(self.outputs))

    def like(self, value):
        signs = self.rng.choice([-1, 1], value.shape)
        return np.asarray(signs * self.rng.uniform(0.5, 1.5, value.shape)).astype(value.dtype)

    def flows(self, slot):
        return self.op.gradient_kind != "zero" and self.op.differentiable_inputs()[slot]

    def _sketch(self, spelling, before=lambda sketch, slot, entry: entry):
        sketch = Sketch(*self.example.dialect)
        inputs = [before(sketch, slot, sketch.var(name)) for slot, name in enumerate(self.values)]
        node = sketch.add(spelling, *inputs, name="op", **self.example.attrs)
        return sketch, [output(node, index) for index in range(self.op.visible_outputs)]

    def _job(self, sketch, heads, reqs, static=False, more=None, dys=None):
        more = more or {}
        named = {f"x{key}" if isinstance(key, int) else key: req for key, req in reqs.items()}
        graph = sketch.document(*heads)
        settings = {"static_alloc": static, "training": self.example.training, "inline_limit": 0, "passes": 1 + static}
        return Job(graph, self.values | more, named, dys or self.dys, self.old | more, **settings)

    def _scaled(self, sketch, heads):
        """Behind another operator, the incoming gradient is planned memory that a kernel may take over."""
        floats = [y.dtype.kind == "f" for y in self.outputs]
        return [_same(sketch, head) if is_float else head for head, is_float in zip(heads, floats, strict=True)]

    def jobs(self, spelling):
        """By (question, slot or None, static allocation)."""
        jobs = {("forward", None, False): self._job(*self._sketch(spelling), {})}
        jobs |= self._req_jobs(spelling)
        if self.op.gradient_kind != "zero":
            jobs |= self._memory_jobs(spelling)
        for slot in self.slots:
            if self.flows(slot):
                jobs |= self._null_jobs(spelling, slot)
            else:
                jobs["term", slot, False] = self._term_job(spelling, slot)
        return jobs

    def _req_jobs(self, spelling):
        sketch, heads = self._sketch(spelling)
        heads = self._scaled(sketch, heads)
        written = dict.fromkeys(self.slots, "write")
        asked = {("write", None): written, ("add", None): dict.fromkeys(self.slots, "add")}
        if len(self.slots) > 1:
            for slot in self.slots:
                asked["write alone", slot] = {slot: "write"}
                asked["add alone", slot] = {slot: "add"}
        jobs = {
            (*question, static): self._job(sketch, heads, reqs, static)
            for question, reqs in asked.items()
            for static in (False, True)
        }
        if len(self.slots) > 1:
            for slot in self.slots:
                jobs["without", slot, False] = self._job(sketch, heads, written | {slot: "null"})
                jobs["add among writes", slot, False] = self._job(sketch, heads, written | {slot: "add"})
        return jobs

    def _memory_jobs(self, spelling):
        def behind_a_node(sketch, slot, entry):
            return _same(sketch, entry) if slot in self.slots else entry

        written = dict.fromkeys(self.slots, "write")
        sketch, heads = self._sketch(spelling, behind_a_node)
        jobs = {("in place", None, False): self._job(sketch, self._scaled(sketch, heads), written)}
        if self.outputs[0].dtype.kind != "f":
            return jobs

        # `z` is the last input, so its backward reads the shared incoming gradient after the operator's has run.
        sketch, heads = self._sketch(spelling, behind_a_node)
        heads[0] = sketch.add("elemwise_add", heads[0], _same(sketch, sketch.var("z")))
        more = {"z": self.beside}
        jobs["shared", None, False] = self._job(
            sketch, self._scaled(sketch, heads), written | {"z": "write"}, more=more
        )

        sketch, heads = self._sketch(spelling)
        heads[0] = sketch.add("elemwise_add", heads[0], sketch.var("z"))
        jobs["frozen head", None, False] = self._job(sketch, heads, written, more=more)
        return jobs

    def _null_jobs(self, spelling, slot):
        """Under static allocation, a frozen addend `z` stamps null on the gradient of this input."""

        def plus_zero(sketch, index, entry):
            return sketch.add("elemwise_add", _same(sketch, entry), sketch.var("z")) if index == slot else entry

        more = {"z": np.zeros_like(self.values[f"x{slot}"])}
        sketch, heads = self._sketch(spelling, plus_zero)
        jobs = {("null", slot, True): self._job(sketch, heads, {slot: "write"}, True, more)}
        sketch, heads = self._sketch(spelling, plus_zero)
        jobs["null in place", slot, True] = self._job(sketch, self._scaled(sketch, heads), {slot: "write"}, True, more)
        return jobs

    def _term_job(self, spelling, slot):
        """If MXNet drops this input's zero term, the variable owns a shared entry, and add leaks into `z`."""
        sketch, heads = self._sketch(spelling)
        variable = [slot, 0, 0]
        heads.append(_same(sketch, sketch.add("elemwise_add", variable, _same(sketch, sketch.var("z")))))
        value = self.values[f"x{slot}"]
        dys = [*self.dys, np.ones_like(value)]
        return self._job(sketch, heads, {slot: "add", "z": "write"}, more={"z": value}, dys=dys)


def _same(sketch, entry):
    return sketch.add("_mul_scalar", entry, scalar=1)
