import re
import webbrowser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mxdc
from mxdc.api import viz as drawing
from mxdc.render.picture import layout
from support.graphs import Sketch
from support.networks import convnet, embedding_twice, shared_gradient

NASTY = '</script><b>"x\\N&]'


def texts(path="graph.svg"):
    return [element.text.strip() for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(autouse=True)
def without_dot(monkeypatch):
    monkeypatch.setattr(layout.shutil, "which", lambda name: None)


def chain(count):
    s = Sketch()
    x = s.var("data", (2,))
    for index in range(count):
        x = s.add("sin", x, name=f"net_stage{index // 100}_sin{index}")
    return s


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")])
def test_each_format(tmp_path, suffix, start):
    mxdc.viz(shared_gradient().model(), tmp_path / f"graph.{suffix}")
    assert (tmp_path / f"graph.{suffix}").read_bytes().startswith(start)


def test_edges_carry_facts_and_weights_are_folded_unless_asked_for(cli):
    convnet().save(Path("graph.json"))
    assert cli("viz", "--shape", "data=1,3,8,8").out == "Wrote graph.svg\n"
    assert {"1x4x8x8", "float32 dense", "weight 4x3x3x3, bias 4"} <= set(texts())
    assert "conv0_weight" not in texts()
    cli("viz", "--weights")
    assert "conv0_weight" in texts()


def test_backward_shows_reqs_in_words_kept_values_as_labels_and_a_legend(cli):
    shared_gradient().save(Path("graph.json"))
    cli("viz", "--backward", "--grad-req", "x=null")
    assert {"sin0_backward", "skipped", "write", "null", "keeps data", "not computed (dashed)"} <= set(texts())
    cli("viz", "--static-alloc", "--grad-req", "b=null", "--emulate", "mxnet")
    assert "MXNet: null" in texts()


def test_sparse_edges_and_fallbacks_are_told_in_words(cli):
    embedding_twice().save(Path("graph.json"))
    cli("viz", "--backward", "--stype", "left=row_sparse")
    assert {"float32 row_sparse", "A double line is a sparse value."} <= set(texts())
    assert any(text.startswith("FALLBACK: makes row_sparse `left`") for text in texts())


def test_subgraphs_are_clusters(tmp_path):
    model = mxdc.optimize(shared_gradient().model(), ["default"], {"op_names": "sin,elemwise_add"}).model
    mxdc.viz(mxdc.plan(model), tmp_path / "graph.dot")
    cluster = re.search(r"subgraph cluster.*?\n\t}", (tmp_path / "graph.dot").read_text(), re.DOTALL)[0]
    assert ("sin0" in cluster, "add0" in cluster, ">y<" in cluster) == (True, True, False)


def test_a_name_stays_text(tmp_path):
    s = Sketch()
    s.add("sin", s.var("x"), name=NASTY)
    mxdc.viz(s.model(), tmp_path / "graph.svg")
    assert NASTY in texts(tmp_path / "graph.svg")


def test_focus_draws_a_neighbourhood(cli):
    chain(300).save(Path("graph.json"))
    cli("viz", "--focus", "net_stage1_sin150", "--depth", "1")
    assert [text for text in texts() if text.startswith("net_")] == [
        f"net_stage1_sin{index}" for index in (149, 150, 151)
    ]


def test_a_large_graph_is_folded_and_stderr_says_how_to_see_more(cli):
    chain(3000).save(Path("graph.json"))
    status, _, err = cli("viz", "--backward", "-o", "graph.dot")
    assert (status, "--focus NODE or --depth" in err) == (0, True)
    assert Path("graph.dot").read_text().count("fillcolor") <= 260


def test_a_layout_that_takes_too_long_is_stopped_and_folded(cli, monkeypatch):
    monkeypatch.setattr(drawing, "_SECONDS", 0.001)
    chain(200).save(Path("graph.json"))
    status, _, err = cli("viz")
    assert (status, "folded" in err, len(texts()) < 400) == (0, True, True)


def test_open_opens_the_page(cli, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", lambda address: opened.append(address) or True)
    shared_gradient().save(Path("graph.json"))
    assert cli("viz", "--open").status == 0
    assert opened == [Path("graph.html").resolve().as_uri()]


def test_a_sum_of_many_terms_is_one_box(tmp_path):
    s = Sketch()
    x = s.var("x", (2,))
    s.add("add_n", *(s.add("_mul_scalar", x, scalar=index) for index in range(12)), num_args=12)
    mxdc.viz(mxdc.plan(s.model()), tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text().count(">_grad_add<") == 1


def test_several_axes_are_a_list_and_not_a_shape(tmp_path):
    s = Sketch()
    s.add("sum", s.var("x", (2, 3, 4)), axis=(0, 2))
    mxdc.viz(s.model(), tmp_path / "graph.svg")
    assert "axis 0, 2" in texts(tmp_path / "graph.svg")
