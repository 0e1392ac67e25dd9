"""What a user's own operator can rely on, and the mistakes in one that are refused."""

import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest

import mxdc
from mxdc import Op
from mxdc.ops.base.op import REGISTERED
from mxdc.ops.base.registry import all_ops
from support.graphs import Sketch
from support.tuning import batch_norm, convolution


@pytest.fixture(autouse=True)
def own_registry():
    all_ops()
    with patch.dict(REGISTERED):
        yield


class Pointwise(Op):
    def infer_shape(self, s):
        s.same()

    def compute(self, data, *_):
        return data


def chain(name, **attrs):
    sketch = Sketch()
    return sketch.model(sketch.add(name, sketch.var("data", (3,)), **attrs))


@pytest.mark.parametrize("backend", [None, "inference", "fuse"])
@pytest.mark.parametrize("name", ["relu", "_copy", "BlockGrad", "Dropout", "elemwise_add", "BatchNorm"])
def test_no_rewrite_takes_a_replacement_for_the_built_in_operator(name, backend):
    class Sixes(Op, name=name):
        hints = ["fix_gamma"]

        def prepare(self):
            self.inputs = [f"arg{index}" for index in range(self.arity)]

        def infer_shape(self, s):
            for index in range(1, len(s.inputs)):
                s.input(index, s.inputs[index] or (16,))
            s.same([0])

        def compute(self, data, *_):
            return np.full_like(data, 6)

    sketch = Sketch()
    data = sketch.var("data", (1, 16, 40, 40))
    x = convolution(sketch, data, 16, pad=(1, 1))
    x = batch_norm(sketch, x) if name == "BatchNorm" else sketch.add(name, x, *[data] * (name == "elemwise_add"))
    shapes = {name: mxdc.infer(sketch.model(x))[name].shape for name in sketch.model(x).variable_names[1:]}
    model = sketch.model(x, weights={key: np.ones(shape, "float32") for key, shape in shapes.items()})
    model = mxdc.optimize(model, [backend]).model if backend else model
    (output,) = mxdc.Runner(model).run().values()
    assert (output == 6).all()


def test_a_replacement_wins_under_every_spelling_although_the_built_in_loads_later():
    script = """
import mxdc
class Mine(mxdc.Op, name="Flatten"):
    pass
from mxdc.ops.base.registry import all_ops, find
assert find("flatten") is find("Flatten") is Mine and Mine in all_ops()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "use",
    [lambda x: x != 0, lambda x: 2 * x, lambda x: x[0], len, bool, np.sin, lambda x: x.T, lambda x: np.ones(3) * x],
)
def test_a_value_that_is_not_kept_refuses_every_use(use):
    class Forgetful(Pointwise, name="Forgetful"):
        def gradient(self, g):
            assert (g.x.shape, g.x.dtype, g.x.ndim, g.x.size) == ((3,), "float32", 1, 3)
            return g.dy * use(g.x)

    with pytest.raises(mxdc.MxdcError, match="keeps"):
        mxdc.backward(mxdc.plan(chain("Forgetful")))


@pytest.mark.parametrize("name", ["training", "inplace", "text", "roles", "keeps"])
def test_an_attribute_with_the_name_of_a_trait_is_refused(name):
    with pytest.raises(TypeError, match=f"cannot be called `{name}`"):
        type("Clashing", (Pointwise,), {"__annotations__": {name: bool}, name: False})


def test_an_annotated_trait_stays_one_unless_a_node_sets_it():
    class Viewing(Pointwise, name="Viewing"):
        view: bool = True
        keeps: list[str] = ["data"]

    assert mxdc.infer(chain("Viewing"))["viewing1"].shape == (3,)
    with pytest.raises(mxdc.MxdcError, match="cannot be called `view`"):
        chain("Viewing", view=False)


def test_common_words_stay_free_for_attributes():
    class Averaging(Pointwise, name="Averaging"):
        momentum: float = 0.5
        splits: int = 1

    assert (Averaging.of(momentum=0.25).momentum, Averaging.of(splits=2).splits) == (0.25, 2)


@pytest.mark.parametrize("trait", ["keeps", "no_gradient", "own_dtype", "unread"])
def test_a_trait_must_name_inputs_or_outputs(trait):
    type("Misspelt", (Pointwise,), {trait: ["dat"]}, name="Misspelt")
    with pytest.raises(mxdc.MxdcError, match=f"`{trait}` of its class names `dat`"):
        chain("Misspelt")
