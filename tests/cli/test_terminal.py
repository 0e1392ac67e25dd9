"""What the commands print, and where."""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import mxdc
from mxdc.render.table import Screen, display_width
from mxdc_cli import progress, terminal
from mxdc_cli.main import cli as group
from support.graphs import Sketch
from support.networks import convnet, convnet_weights

SAMPLES = Path(__file__).parents[2] / "samples"
COMMANDS = group.list_commands(None)


def deep_network(layers, prefix="a_rather_long_network_name_stage"):
    s = Sketch()
    x = s.var("data", (2, 8))
    for index in range(layers):
        name = f"{prefix}{index % 2}_dense{index}"
        x = s.add(
            "relu",
            s.add("FullyConnected", x, s.var(f"{name}_weight"), name=name, num_hidden=8, no_bias=True),
            name=f"{name}_relu",
        )
    return s


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(cli, command):
    status, out, _ = cli(command, "--help")
    assert (status, "Example" in out, f"  mxdc {command}" in out) == (0, True, True)


def test_version_and_module():
    done = subprocess.run([sys.executable, "-m", "mxdc_cli", "--version"], capture_output=True, text=True, check=True)
    assert done.stdout == f"mxdc {mxdc.__version__}\n"


def test_shell_completion(cli, capsys, monkeypatch):
    for words, expected in (("mxdc ba", "backward"), ("mxdc backward --static-a", "--static-alloc")):
        monkeypatch.setenv("_MXDC_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        with pytest.raises(SystemExit):
            cli()
        assert capsys.readouterr().out == f"plain,{expected}\n"


@pytest.mark.parametrize("args", [["infer"], ["infer", "--depth", "1"], ["backward", "--all"], ["run", "--all"]])
def test_tables_fit_80_columns_and_cut_no_name(cli, args):
    deep_network(12).save(Path("graph.json"))
    status, out, _ = cli(*args)
    assert (status, max(map(len, out.splitlines())) <= 80, "\x1b" in out) == (0, True, False)
    assert ("a_rather_long_network_name_stage1" + "_dense11" * ("--depth" not in args)) in out


def test_a_large_plan_opens_with_a_summary_that_fits_a_screen(cli):
    deep_network(250).save(Path("graph.json"))
    assert len(cli("backward", "--plan-only").out.splitlines()) <= 24


def test_filter_takes_names_and_operators(cli):
    deep_network(3, "s").save(Path("graph.json"))
    rows = cli("infer", "--filter", "relu", "--filter", "*dense0").out.split("\n\n")[0].splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["s0_dense0", "s0_dense0_relu", "s1_dense1_relu", "s0_dense2_relu"]


def test_wide_characters_keep_columns_aligned():
    lines = Screen().table(["name", "op"], [["卷积层", "x"], ["conv", "x"]])
    assert display_width(lines[1]) == display_width(lines[2])


@pytest.mark.parametrize(
    "args",
    [["infer"], ["run"], ["backward"], ["backward", "--emulate", "mxnet"], ["check"], ["infer", "--shape", "no=1"]],
)
def test_control_characters_never_reach_the_terminal(cli, args):
    s = Sketch()
    s.add(
        "elemwise_add",
        s.add("sin", s.add("sin", s.var("x\x1b[2J\x07", (2,))), name="\x9b31m\n"),
        s.var("\ud800\r"),
        name="\x1b]0;y",
    )
    s.save(Path("graph.json"))
    _, out, err = cli(*args)
    assert "\\x1b" in out + err
    assert (out + err).replace("\n", "").isprintable()


def test_a_closed_pipe_is_no_error_and_files_are_still_written(tmp_path):
    deep_network(3).save(tmp_path / "graph.json")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "mxdc_cli", "backward", "-o", "g.npz"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (done.returncode, "Error" in done.stderr, (tmp_path / "g.npz").exists()) == (0, False, True)


def test_repeated_output_names_get_a_suffix(cli):
    s = Sketch()
    y = s.add("sin", s.var("x", (2,)), name="y")
    assert cli("run", s.save(Path("graph.json"), y, y), "-o", "out.npz", "--repeat", "2").status == 0
    assert list(np.load("out.npz")) == ["y_output", "y_output_1"]


def test_random_values_are_seeded_and_valid(cli):
    s = Sketch()
    looked_up = s.add(
        "take", s.var("table", (7, 4)), s.add("Reshape", s.var("ids", (5, 10)), shape=(-1,)), mode="raise"
    )
    s.add("BatchNorm", looked_up, *map(s.var, ("g", "b", "m", "v")))
    s.save(Path("graph.json"))
    first, again, other = (cli("run", "--check-finite", "--seed", seed) for seed in (1, 1, 2))
    assert (first.status, first.out == again.out, first.out == other.out) == (0, True, False)
    assert "random values (seed 1)" in first.err


def test_a_photo_is_classified_in_one_line(cli):
    args = ("--input", f"data={SAMPLES / 'stroke.png'}", "--top", "2", "--labels", SAMPLES / "strokes-labels.txt")
    assert json.loads(cli("run", SAMPLES / "strokes", *args, "--json").out)["top"][0][0]["label"] == "vertical"


def test_photo_options(cli):
    s = Sketch()
    s.add("_copy", s.var("data"))
    Image.new("RGB", (9, 7), (10, 20, 30)).save("photo.png")
    options = ("--resize", "2x3", "--channels", "bgr", "--mean", "0,10,20", "--scale", "1/2")
    assert cli("run", s.save(Path("graph.json")), "--input", "data=photo.png", *options, "-o", "out.npz").status == 0
    (pixels,) = np.load("out.npz").values()
    assert (pixels.shape, pixels[0, :, 0, 0].tolist()) == ((1, 3, 2, 3), [15, 5, -5])


def test_a_photo_is_resized_to_fit(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "graph.json")
    Image.new("RGB", (40, 30)).save("photo.jpg")
    status, _, err = cli("run", "--input", "data=photo.jpg")
    assert (status, "resized from 30x40 to 8x8" in err) == (0, True)


def test_sparse_inputs_from_libsvm_and_scipy(cli):
    s, rows, weight = (
        Sketch(),
        np.float32([[0, 2, 0, 0, 0], [1, 0, 0, 3, 0]]),
        np.arange(10, dtype="float32").reshape(5, 2),
    )
    s.add("dot", s.var("rows"), s.var("w"))
    mxdc.save(s.model(weights={"w": weight}), "graph.json")
    Path("rows.txt").write_text("1 1:2\n\n-1 qid:4 3:3 0:1  # unordered\n")
    scipy.sparse.save_npz("rows.npz", scipy.sparse.csr_array(rows))
    for file in ("rows.txt", "rows.npz"):
        assert json.loads(cli("infer", "--input", f"rows={file}", "--json").out)["inputs"][0]["stype"] == "csr"
        assert cli("run", "--input", f"rows={file}", "-o", "out.npz").status == 0
        np.testing.assert_array_equal(next(iter(np.load("out.npz").values())), rows @ weight)
    Path("rows.txt").write_text("1 1:2\n0 5:1\n")
    assert "rows.txt, line 2" in cli("run", "--input", "rows=rows.txt").err


def test_a_fallback_names_its_cause_and_its_bytes(cli):
    s = Sketch()
    s.add("exp", s.var("x", (1024, 1024)), name="y")
    s.save(Path("graph.json"))
    for command in (["infer"], ["backward", "--plan-only"]):
        assert "`y` (exp) makes csr `x` (4.0 MiB) dense" in cli(*command, "--stype", "x=csr").out


def test_head_gradients_of_ones_on_a_softmax_draw_a_note(cli):
    args = ("backward", SAMPLES / "strokes", "--shape", "data=2,1,16,16")
    assert "--output dense_fwd" in cli(*args).err
    assert "softmax" not in cli(*args, "--output", "dense_fwd").err


def test_a_size_is_not_wrapped_away_from_its_unit():
    lines = Screen(40).table(["", ""], [["beside", "variables 16.3 KiB, gradient 16.0 KiB"]])
    assert [line.strip() for line in lines][-1] == "16.0 KiB"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def xterm(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


def test_colour_only_on_a_terminal_without_no_color(xterm, monkeypatch):
    assert terminal.screen(FakeTerminal()).paint("x", "red") == "\x1b[31mx\x1b[0m"
    assert terminal.screen(io.StringIO()).paint("x", "red") == "x"
    monkeypatch.setenv("NO_COLOR", "1")
    assert terminal.screen(FakeTerminal()).paint("x", "red") == "x"


def test_on_a_terminal_a_long_name_stays_in_its_column_and_stays_text(xterm, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    name = "[bold]:smile:" + "n" * 100 + "\x1b[2J"
    lines = terminal.screen(FakeTerminal()).table(["node", "op", "shape"], [[name, "sin", "2×3"], ["b", "cos", "4"]])
    start = lines[0].index("op")
    assert (lines[1][start:].split(), lines[-1][start:].split()) == (["sin", "2×3"], ["cos", "4"])
    assert "".join(line[:start].strip() for line in lines[1:-1]) == name.replace("\x1b", "\\x1b")
    assert max(map(len, lines)) <= 60


def test_a_very_long_table_keeps_the_plain_formatter(xterm, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setitem(sys.modules, "rich.table", None)  # importing it fails
    rows = [[f"node{index}", "sin"] for index in range(1000)]
    assert terminal.screen(FakeTerminal()).table(["node", "op"], rows) == Screen(60).table(["node", "op"], rows)


def test_progress_appears_on_a_terminal_and_is_erased(xterm, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with progress.showing_progress("planning"):
        deadline = time.monotonic() + 30
        while progress._line.bar is None and time.monotonic() < deadline:
            time.sleep(0.01)
    err = capsys.readouterr().err
    assert "planning..." in err
    assert err.endswith("\x1b[2K")


def test_a_narrow_last_column_wraps_within_itself():
    rows = [["a" * 64, "short"]] * 3 + [["b" * 64, "data, gamma, mean, var"]]
    lines = Screen(80).table(["", ""], rows)
    assert [line[66:] for line in lines[3:]] == ["data, gamma,", "mean, var"]
