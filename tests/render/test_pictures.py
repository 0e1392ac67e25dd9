import re
import shutil
import webbrowser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mxdc
from mxdc.render.picture import layout
from support.graphs import Sketch
from support.networks import convnet, embedding_twice, shared_gradient
from support.outlines import call_with_sparse_input, fused_lstm, loop, masked_encoder, residual_network

NASTY = '</script><b>"x\\N&]'
DOT = shutil.which("dot")


def points_on_a4(path="graph.svg"):
    """The size of the smallest text, when the picture is scaled to 170 x 257 mm."""
    root = ElementTree.parse(path).getroot()
    width, height = (float(root.get(side).removesuffix("pt")) * 25.4 / 72 for side in ("width", "height"))
    sizes = [float(each.get("font-size")) for each in root.iter("{http://www.w3.org/2000/svg}text")]
    return min(sizes) * min(170 / width, 257 / height)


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
    assert {"MXNet: null", "MXNet: wrong"} <= set(texts())


@pytest.mark.parametrize("option", ["--dynamic-alloc", "--train-mode"])
def test_an_option_that_repeats_a_default_still_implies_backward(cli, option):
    shared_gradient().save(Path("graph.json"))
    cli("viz", option)
    assert "sin0_backward" in texts()


def test_a_release_is_refused_where_it_would_change_nothing(cli):
    shared_gradient().save(Path("graph.json"))
    assert cli("viz", "--release", "1.8.0").status == 2


@pytest.mark.skipif(DOT is None, reason="there is no dot on the PATH")
def test_a_system_dot_draws(monkeypatch, tmp_path):
    monkeypatch.setattr(layout.shutil, "which", lambda name: DOT)
    monkeypatch.setattr(layout, "_DRAW_ONE", "raise SystemExit(1)")
    mxdc.viz(mxdc.plan(masked_encoder().model()), tmp_path / "graph.svg", depth=0)
    assert "embeddings" in texts(tmp_path / "graph.svg")
    assert points_on_a4(tmp_path / "graph.svg") >= 6


def test_a_folded_block_sums_up_its_reqs_and_its_sparse_values(cli):
    residual_network().save(Path("graph.json"))
    second = next(name for name in mxdc.load("graph.json").variable_names if "stage2" in name)
    cli("viz", "--depth", "0", "--grad-req", "net_stage[12]*=null", "--grad-req", f"{second}=add")
    sums = ["6 gradients: null", "5 gradients: null", "1 gradient: add", "6 gradients: write"]
    assert [texts().count(text) for text in sums] == [1, 1, 1, 1]
    assert not any("holds" in text for text in texts())

    s = masked_encoder(4)
    next(node for node in s.nodes if node["name"] == "words")["attrs"]["sparse_grad"] = "True"
    s.save(Path("graph.json"))
    cli("viz", "--depth", "0", "--backward", "--stype", "words_weight=row_sparse")
    assert texts().count("holds row_sparse values") == 2
    assert "1 gradient (row_sparse): write" in texts()


def test_a_folded_block_counts_its_wrong_gradients(cli):
    s = residual_network()
    s.add("Pooling", [len(s.nodes) - 3, 0, 0], kernel=(2, 2), name="net_pool")
    s.save(Path("graph.json"))
    cli("viz", "--depth", "0", "--predict-mode", "--emulate", "mxnet")
    assert texts().count("MXNet: 6 wrong") == 3


def many_ends():
    """Each of four steps has an input and an output of its own, as in an unrolled RNN."""
    s = Sketch()
    state = s.var("first_state", (2,))
    heads = []
    for step in range(4):
        state = s.add("elemwise_mul", state, s.var(f"input_of_step_number{step}", (2,)))
        heads.append(s.add("tanh", state, name=f"prediction_of_step_number{step}"))
    return s.model(*heads)


@pytest.mark.parametrize("model", [many_ends, lambda: chain(16).model(), lambda: masked_encoder().model()])
def test_the_option_that_is_named_makes_a_picture_fit_a_page(cli, model):
    mxdc.save(model(), "graph.json")
    err = cli("viz", "--backward").err
    assert points_on_a4() < 6
    option = re.search(r"(--depth \d) makes it fit", err)[1]
    assert "A4" not in cli("viz", "--backward", *option.split()).err
    assert points_on_a4() >= 6
    assert {"write:", "null:"} <= set(texts())


def test_sparse_edges_and_fallbacks_are_told_in_words(cli):
    embedding_twice().save(Path("graph.json"))
    cli("viz", "--backward", "--stype", "left=row_sparse")
    assert {"float32 row_sparse", "A double line is a sparse value."} <= set(texts())
    assert any(text.startswith("FALLBACK: makes row_sparse left") for text in texts())
    assert not any("`" in text for text in texts())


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
    assert [text for text in texts() if text.startswith("stage")] == [f"stage1_sin{index}" for index in (149, 150, 151)]


def test_a_large_graph_is_folded_and_stderr_says_how_to_see_more(cli):
    chain(3000).save(Path("graph.json"))
    status, _, err = cli("viz", "--backward", "-o", "graph.dot")
    assert (status, "--focus NODE or --depth" in err) == (0, True)
    assert Path("graph.dot").read_text().count("fillcolor") <= 260


def test_a_layout_that_does_not_end_is_an_error_and_never_another_picture(cli, monkeypatch):
    monkeypatch.setattr(layout, "_MOST_SECONDS", 0.001)
    chain(20).save(Path("graph.json"))
    status, _, err = cli("viz")
    assert (status, "did not finish" in err, Path("graph.svg").exists()) == (2, True, False)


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


def outline(sketch, tmp_path):
    """The operators and blocks that `--depth 0` shows."""
    mxdc.viz(sketch.model(), tmp_path / "graph.dot", depth=0)
    boxes = [line for line in (tmp_path / "graph.dot").read_text().splitlines() if "fillcolor" in line]
    return [re.search("<b>(.*?)</b>", line)[1] for line in boxes if "rounded" not in line]


def test_the_outline_follows_the_names_without_their_shared_prefix(tmp_path):
    assert outline(residual_network(), tmp_path) == ["stem", "stage1", "stage2", "stage3", "head"]


def test_layers_that_the_file_scatters_are_brought_together(tmp_path):
    assert outline(masked_encoder(4), tmp_path) == ["embeddings", *(f"layer{index}" for index in range(4)), "head"]


def test_without_names_each_residual_unit_is_a_block(tmp_path):
    units = [name for name in outline(residual_network(named=False), tmp_path) if name.startswith("convolution")]
    assert len([name for name in units if "… activation" in name]) == 9


def test_what_prepares_weights_is_folded_into_the_layer_under_their_names(cli):
    fused_lstm().save(Path("graph.json"))
    cli("viz", "--backward", "--grad-req", "lstm_l1_h2h_bias=add")
    words = " ".join(texts())
    assert "Reshape" not in words
    assert "l0_i2h_weight 12x3" in words
    assert {"7 gradients: write", "1 gradient: add"} <= set(texts())
    assert int(ElementTree.parse("graph.svg").getroot().get("width").removesuffix("pt")) < 900
    cli("viz", "--weights")
    assert texts().count("Reshape") == 8


def test_focus_finds_a_folded_weight_and_a_name_as_it_is_drawn(cli):
    fused_lstm().save(Path("graph.json"))
    cli("viz", "--focus", "lstm_l1_i2h_bias", "--depth", "0")
    assert "rnn" in texts()
    residual_network().save(Path("graph.json"))
    cli("viz", "--focus", "flatten", "--depth", "0")
    assert "Flatten" in texts()


def test_a_loop_gets_the_whole_sequence_and_its_body_one_row(tmp_path):
    mxdc.viz(loop().model(), tmp_path / "graph.dot")
    source = (tmp_path / "graph.dot").read_text()
    row = re.search(r"(n\d+) \[label=.*one row", source)[1]
    assert " 6x2x5<" in re.search(rf"-> {row} \[label.*", source)[0]
    assert " 2x5<" in re.search(rf"{row} -> .*", source)[0]


def test_a_fallback_in_the_backward_of_a_subgraph_is_marked(cli):
    call_with_sparse_input().save(Path("graph.json"))
    cli("viz", "--backward", "--stype", "x=csr")
    assert "squared_backward" in texts()
    assert any(text.startswith("FALLBACK") for text in texts())
    cli("viz", "--backward", "--stype", "x=csr", "--depth", "0")
    assert "has a FALLBACK" in texts()


def test_the_title_of_a_frame_is_a_node_so_that_lines_avoid_it(tmp_path):
    mxdc.viz(loop().model(), tmp_path / "graph.dot")
    assert re.search(r"n\d+ \[label=.*>loop<.*shape=plaintext", (tmp_path / "graph.dot").read_text())
