"""A model never changes, so what follows from it is worked out once."""

import pytest

import mxdc
from mxdc.inference import infer
from support.networks import convnet, convnet_weights


@pytest.fixture
def model():
    return convnet().model(weights=convnet_weights()).given(shapes={"data": (2, 3, 8, 8)})


def test_a_verified_export_infers_once(model, tmp_path, monkeypatch):
    graphs = []
    last_step = infer.infer_storage

    def counting(graph, facts):
        graphs.append(graph)
        last_step(graph, facts)

    monkeypatch.setattr(infer, "infer_storage", counting)
    assert mxdc.export(model, tmp_path / "m.onnx", verify=True).verified
    assert graphs == [model.graph]


def test_a_new_model_has_facts_of_its_own(model):
    assert mxdc.infer(model)["data"].shape == (2, 3, 8, 8)
    assert mxdc.infer(model.given(shapes={"data": (5, 3, 8, 8)}))["data"].shape == (5, 3, 8, 8)
    assert mxdc.infer(model)["data"].shape == (2, 3, 8, 8)


def test_the_graph_is_read_only_and_keeps_its_first_name(model):
    assert model._graph is model.graph
    with pytest.raises(AttributeError):
        model.graph = None
