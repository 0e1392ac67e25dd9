"""The tuning pass on whole graphs: what it fuses, what it must leave alone, and that the results stay."""

import numpy as np
import pytest

from mxdc.runtime.program import program_for, tuned
from support.graphs import Sketch, output
from support.tuning import batch_norm, check_tuned, convolution, plan_for, random_values, residual_network


@pytest.fixture
def sketch():
    return Sketch()


def image(sketch):
    """A value that is channels last once tuned."""
    return convolution(sketch, sketch.var("data", (2, 3, 6, 5)), 4, pad=(1, 1))


@pytest.mark.parametrize("static_alloc", [True, False])
@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"constant": True},
        {"training": True, "constant": True},
        {"wanted": True},
        {"wanted": True, "training": True, "update_states": True, "threads": 2},
        {"wanted": {"data"}, "training": True, "retain": True},
    ],
    ids=str,
)
def test_a_network_keeps_its_results_and_changes_layout_only_at_its_ends(sketch, mode, static_alloc):
    ran = check_tuned(sketch.graph(residual_network(sketch)), static_alloc=static_alloc, **mode)
    assert (ran.count("_to_channels_last"), ran.count("_to_channels_first")) == (1, 1)
    assert not {"relu", "Activation", "clip", "elemwise_add"} & set(ran)


def test_constant_weights_leave_no_preparation_and_no_batch_norm_after_a_convolution(sketch):
    ran = check_tuned(sketch.graph(residual_network(sketch)), constant=True)
    assert not {"_pack_filters", "_batch_norm_terms"} & set(ran)
    assert ran.count("BatchNorm") == 1  # the one on the data


@pytest.mark.parametrize("wanted", [None, True])
def test_a_value_with_a_second_reader_or_that_is_a_head_is_not_fused_away(sketch, wanted):
    x = image(sketch)
    normal = batch_norm(sketch, x)
    total = sketch.add("elemwise_add", normal, normal)
    check_tuned(sketch.graph(sketch.add("relu", total), total, x, x), wanted=wanted, constant=True)


def test_a_batch_norm_whose_statistics_are_read_stays(sketch):
    normal = batch_norm(sketch, image(sketch), output_mean_var=True)
    check_tuned(sketch.graph(normal, output(normal, 1), output(normal, 2)), wanted=True, training=True)


@pytest.mark.parametrize("axis", [0, 2, 3, -3])
def test_batch_norm_along_other_axes(sketch, axis):
    check_tuned(sketch.graph(sketch.add("relu", batch_norm(sketch, image(sketch), axis=axis))), constant=True)


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_concat_and_broadcasts_work_channels_last(sketch, dim):
    x = image(sketch)
    gate = sketch.add("sigmoid", sketch.add("Pooling", x, global_pool=True, pool_type="avg"))
    joined = sketch.add("Concat", x, sketch.add("broadcast_mul", x, gate), dim=dim, num_args=2)
    assert check_tuned(sketch.graph(joined), wanted=True).count("_to_channels_first") == 1


def test_operators_that_depend_on_the_layout_get_channels_first(sketch):
    x = image(sketch)
    heads = [
        sketch.add("LeakyReLU", x, sketch.var("slope"), act_type="prelu"),
        sketch.add("broadcast_add", x, sketch.var("row", (5,))),
        sketch.add("softmax", x, axis=1),
        sketch.add("_contrib_div_sqrt_dim", x),
        sketch.add("Pooling", x, kernel=(2, 2), layout="NHWC"),
    ]
    check_tuned(sketch.graph(*heads), wanted=True)


def test_random_operators_draw_what_they_draw_in_the_users_graph(sketch):
    x = sketch.add("Dropout", sketch.add("relu", batch_norm(sketch, image(sketch))), p=0.5)
    x = sketch.add("LeakyReLU", convolution(sketch, x, 2), act_type="rrelu")
    check_tuned(sketch.graph(x), wanted=True, training=True)


def test_a_computed_or_shared_weight(sketch):
    weight, x = sketch.var("weight", (3, 3, 3, 3)), sketch.var("data", (1, 3, 7, 7))
    for each in (weight, sketch.add("tanh", weight), sketch.add("flip", weight, axis=2), weight):
        x = sketch.add("Convolution", x, each, kernel=(3, 3), pad=(1, 1), num_filter=3, no_bias=True)
    check_tuned(sketch.graph(x), wanted=True)
    check_tuned(sketch.graph(x), constant=True)


def test_half_precision_is_left_to_the_plain_kernels(sketch):
    graph = sketch.graph(image(sketch))
    plan = tuned(plan_for(graph, random_values(graph, "float16"))).plan
    assert [node.op.spelling for node in plan.graph.nodes if plan.runs[node.index]] == ["Convolution"]


def test_a_small_graph_runs_as_it_was_planned(sketch):
    graph = sketch.graph(image(sketch))
    plan = plan_for(graph, random_values(graph))
    assert program_for(plan).plan is plan


def test_laid_out_filters_are_not_kept_from_forward_to_backward(sketch):
    x = sketch.var("data", (1, 32, 4, 4))
    for _ in range(12):
        x = convolution(sketch, x, 32, pad=(1, 1))
    graph = sketch.graph(x)
    values = random_values(graph)
    all_weights = sum(value.nbytes for value in values.values() if np.shape(value)[2] == 3)
    assert tuned(plan_for(graph, values, True)).plan.memory.planned < all_weights / 2
