"""Each converter over its operator's own examples: PyTorch's outputs and gradients against ours."""

import runpy

import numpy as np
import pytest

import mxdc
from mxdc.arrays import to_dense
from mxdc.exporters.pytorch.registry import CONVERTERS, exports_to_torch
from mxdc.formats.stored import Stored
from mxdc.model.bindings import Bindings
from mxdc.model.model import as_model
from mxdc.model.state import ModelState
from mxdc.ops.base.registry import find
from support.examples import Example, all_examples
from support.graphs import Sketch

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")


def is_covered(example):
    cls = find(example.op_name)
    return cls is not None and exports_to_torch(cls)


EXAMPLES = list(filter(is_covered, all_examples()))
WITH_WEIGHTS = [example for example in EXAMPLES if "weight" in example.op().roles()]


def with_ties(value):
    return np.round(value) if value.dtype.kind == "f" else value


def export(example, values, path, given=(), verify=True):
    """All inputs but `given` are weights, so that each float gets a gradient."""
    stored = {f"x{index}": Stored.of(to_dense(value)) for index, value in enumerate(values)}
    inputs = {f"x{index}": stored.pop(f"x{index}") for index in given}
    model = ModelState(example.graph(), Bindings(weights=stored, weights_source="the example", inputs=inputs))
    try:
        return mxdc.export_torch(as_model(model), path / "model.py", verify=verify)
    except mxdc.MxdcError as error:
        if error.diagnostic.code in ("cannot-export", "cannot-verify"):
            pytest.skip(str(error.diagnostic.labels))
        raise


def differences(result):
    found = [trial.first for trial in (*result.trials, *result.gradients)]
    return [each for each in found if each and each.kind != "uninformative"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.label)
def test_outputs_and_gradients_agree(example, tmp_path):
    result = export(example, example.values(), tmp_path)
    is_said = any("cast to integers" in remark for remark in result.remarks)
    assert [each for each in differences(result) if not (is_said and each.kind == "gradient")] == []


@pytest.mark.parametrize("example", WITH_WEIGHTS, ids=lambda example: example.label)
def test_a_weight_that_is_given_goes_to_a_function(example, tmp_path):
    given = [example.op().roles().index("weight")]
    assert differences(export(example, example.values(), tmp_path, given)) == []


TIED = ["relu", "abs", "clip", "max", "min", "Pooling", "LeakyReLU", "Activation", "topk", "sort", "hard_sigmoid"]


@pytest.mark.parametrize(
    "example",
    [each for each in EXAMPLES if each.op_name in TIED or "imum" in each.op_name],
    ids=lambda example: example.label,
)
def test_ties_and_zeros_get_mxnets_gradient(example, tmp_path):
    values = [with_ties(to_dense(value)) for value in example.values()]
    assert differences(export(example, values, tmp_path)) == []


def test_every_converter_has_an_example():
    assert set(CONVERTERS.built_in.values()) <= {CONVERTERS.find(find(example.op_name)) for example in EXAMPLES}


def test_roi_align_keeps_a_nan_out_of_the_bins_that_do_not_read_it(tmp_path):
    image = np.ones((1, 1, 8, 8), "float32")
    image[..., 7, 7] = np.nan
    rois = np.float32([[0, 0, 0, 3, 3]])
    example = Example("_contrib_ROIAlign", [image, rois], {"pooled_size": (2, 2), "spatial_scale": 1})
    assert export(example, [image, rois], tmp_path, given=[0, 1]).trials[0].difference < 1e-6


# These loop over, or select by, the values of their inputs, which `torch.export` cannot follow.
VALUE_DEPENDENT = (
    "box_nms",
    "MultiBoxDetection",
    "Proposal",
    "ROI",
    "boolean_mask",
    "nonzero",
    "advanced_indexing",
    "_cond",
    "CTCLoss",
)


def converter_function(example):
    function = CONVERTERS.find(find(example.op_name))
    return function and getattr(function.function, "func", function.function)


ONE_FOR_EACH_CONVERTER = {converter_function(example): example for example in EXAMPLES}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    "example",
    ONE_FOR_EACH_CONVERTER.values(),
    ids=lambda example: example.label,
)
def test_it_is_scripted_and_exported(example, tmp_path):
    values = [to_dense(value) for value in example.values()]
    export(example, values, tmp_path, given=range(min(len(values), 1)), verify=False)
    file = runpy.run_path(str(tmp_path / "model.py"))
    module = file["load"]()
    inputs = tuple(torch.from_numpy(values[int(name[1:])].copy()) for name in file["INPUTS"])
    results = []
    forms = [module, *[torch.jit.script(module)] * 3]  # TorchScript optimizes after its first runs.
    if not any(name in example.op_name for name in VALUE_DEPENDENT):
        forms.append(torch.export.export(module, inputs).module())
    for form in forms:
        torch.manual_seed(0)
        results.append(form(*inputs))
    torch.testing.assert_close(results[1:], results[:1] * (len(forms) - 1), equal_nan=True)


def test_a_softmax_that_widens_float16_sums_as_mxnet_does(tmp_path):
    """In float16, a sum of ones stops growing at 2,048."""
    s = Sketch()
    s.add("softmax", s.var("x"), dtype="float32")
    mxdc.export_torch(s.model().given({"x": np.zeros((1, 3000), "float16")}), tmp_path / "model.py")
    result = runpy.run_path(str(tmp_path / "model.py"))["load"]()(torch.zeros(1, 3000, dtype=torch.float16))
    assert (result == 1 / 2048).all()
