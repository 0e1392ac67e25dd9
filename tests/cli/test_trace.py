import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.notebooks import notebook

SAMPLES = Path(__file__).parents[2] / "samples"
TWO_MODELS = """
import sys
from mxnet import gluon, nd

class Encoder(gluon.nn.Dense): pass
class Decoder(gluon.nn.Dense): pass

encoder, decoder = Encoder(2), Decoder(3)
encoder.initialize()
decoder.initialize()
print("arguments", sys.argv[1:], __name__)
try:
    decoder(encoder(nd.ones((1, 4))))
except Exception:
    pass
print("the end")
"""


def script(text):
    Path("script.py").write_text(text)
    return "script.py"


def first_weight(path="graph.json"):
    return json.loads(Path(path).read_text())["nodes"][1]["name"]


@pytest.mark.parametrize("name", ["convnet", "shared_gradient", "sparse_embedding", "second_derivative"])
def test_the_four_commands_work_in_order_on_each_sample(cli, name):
    traced = cli("trace", SAMPLES / f"{name}.py")
    assert (traced.status, "WRONG" in traced.out, "warning" in traced.err) == (0, False, False)
    for command in (["infer", "graph.json"], ["backward", "--static-alloc"], ["viz", "-o", "graph.dot"]):
        assert cli(*command).status == 0


def test_the_script_is_main_with_its_arguments_and_the_others_are_listed(cli):
    outcome = cli("trace", script(TWO_MODELS), "-o", "net.json", "--", "--select", "x")
    assert "arguments ['--select', 'x'] __main__" in outcome.out
    assert "wrote net.json and net.params: Decoder (script.py:13)" in outcome.out
    assert outcome.out.splitlines()[-1].split() == ["Encoder", "block", "script.py:13"]
    assert first_weight("net.json") == "decoder0_weight"


def test_select_picks_a_model(cli):
    assert cli("trace", script(TWO_MODELS), "--select", "Encoder").status == 0
    assert first_weight() == "encoder0_weight"
    wrong = cli("trace", "script.py", "--select", "Encodr")
    assert (wrong.status, "did you mean `Encoder`" in wrong.err) == (2, True)


def test_first_call_stops_the_script_past_its_own_handlers(cli):
    outcome = cli("trace", script(TWO_MODELS), "--first-call")
    assert (outcome.status, "the end" in outcome.out) == (0, False)
    assert first_weight() == "encoder0_weight"


def test_json_is_all_that_standard_output_holds(cli):
    outcome = cli("trace", script(TWO_MODELS), "--json")
    document = json.loads(outcome.out)
    assert document["files"] == ["graph.json", "graph.params"]
    assert [(each["name"], each["chosen"]) for each in document["models"]] == [("Encoder", False), ("Decoder", True)]
    assert "the end" in outcome.err


def test_a_script_without_a_model_succeeds_with_a_note(cli):
    outcome = cli("trace", script("import sys, mxnet as mx\nmx.nd.ones(2) + 1\nsys.exit(0)"))
    assert (outcome.status, "recorded no graph" in outcome.err) == (0, True)
    assert not Path("graph.json").exists()


IN_PLACE = """
from mxnet import gluon, np

class Net(gluon.HybridBlock):
    def forward(self, x):
        x += 1
        return x

net = Net()
net.hybridize()
net(np.ones(2))
"""


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (IN_PLACE, ["line 6, in forward", "x += 1", "MXNetError: Inplace operations", "`y = y + 1`"]),
        ("from mxnet import nd\nnd.ones(2) + nd.ones(3)", ["line 2", "Error in operator broadcast_add"]),
        ("import mxnet.library", ["line 1", "stand-in for MXNet has no `mxnet.library`"]),
        ("print 'old'", ["SyntaxError", "is not a Python script"]),
        ("raise SystemExit(3)", ["exited with status 3"]),
    ],
)
def test_a_failing_script_shows_its_own_traceback_and_writes_nothing(cli, text, shown):
    outcome = cli("trace", script(text))
    assert outcome.status == 2
    assert [words for words in shown if words not in outcome.err] == []
    assert all("script.py" in line for line in outcome.err.splitlines() if line.startswith("  File"))
    assert not Path("graph.json").exists()


def test_the_help_says_that_the_script_is_executed(cli):
    assert "This executes SCRIPT" in cli("trace", "--help").out


TWO_LAYERS = """
from mxnet import gluon, nd

class Layers:
    def __init__(self):
        super().__init__()
        self.body, self.head = gluon.nn.Dense(6), gluon.nn.Dense(2)

    def predict(self, x):
        return self.head(self.body(x).relu())

class Plain(Layers, gluon.Block):
    def forward(self, x):
        return self.predict(x)

class Hybrid(Layers, gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return self.predict(x)

class Modern(Layers, gluon.HybridBlock):
    def forward(self, x):
        return self.predict(x)

def Chain():
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Dense(6, activation="relu"), gluon.nn.Dense(2))
    return net

net, x = {}(), nd.ones((1, 4))
net.initialize()
net.{}
"""


@pytest.mark.parametrize(
    ("block", "call"),
    [
        *((block, "forward(x)") for block in ("Plain", "Hybrid", "Modern", "Chain")),
        ("Hybrid", "hybrid_forward(nd, x)"),
    ],
)
def test_calling_forward_gives_the_whole_network(cli, block, call):
    traced = cli("trace", script(TWO_LAYERS.format(block, call)))
    assert ("3 operators, 4 weights" in traced.out, traced.err) == (True, "")


def test_a_part_of_a_network_is_called_a_part(cli):
    assert "only a part of a `Plain`" in cli("trace", script(TWO_LAYERS.format("Plain", "predict(x)"))).err
    assert cli("trace", "script.py", "--select", "Dense").err == ""


def test_a_notebook_runs_cell_by_cell_without_ipythons_own_lines(cli):
    cells = [
        "%matplotlib inline\n!touch ran \\\n  too\nfrom mxnet import gluon, nd\nsize = (7\n% 4)",
        "%%bash\ntouch ran",
        "%%time\nnet = gluon.nn.Dense(size)\nif size:\n    %time net.initialize()\ndisplay(net(nd.ones((1, 2))).shape)",
    ]
    outcome = cli("trace", notebook("a.ipynb", *cells))
    assert (outcome.status, Path("ran").exists()) == (0, False)
    assert "(1, 3)" in outcome.out and "Dense (a.ipynb#3:5)" in outcome.out
    assert "`%matplotlib inline`" in outcome.err and "`%%bash`" in outcome.err
    assert cli("check", "a.ipynb").status == 0


def test_a_notebook_that_cannot_run_is_an_error(cli):
    failed = cli("trace", notebook("a.ipynb", "x = 0", "\nprint(1 / x)"))
    assert (failed.status, 'a.ipynb#2", line 2' in failed.err, "print(1 / x)" in failed.err) == (2, True, True)
    assert cli("trace", notebook("r.ipynb", "x <- 1", language="R")).status == 2
    Path("list.ipynb").write_text("[]")
    assert cli("trace", "list.ipynb").status == 2


def test_a_module_of_a_package_is_traced_with_its_relative_imports(cli):
    Path("traced_project").mkdir()
    Path("traced_project/__init__.py").write_text("import mxnet")
    Path("traced_project/__main__.py").write_text("from . import mxnet\n" + TWO_MODELS)
    outcome = cli("trace", "-m", "traced_project", "--", "-x")
    assert "arguments ['-x'] __main__" in outcome.out and first_weight() == "decoder0_weight"
    assert cli("trace", "-m", "traced_project.missing").status == 2


def test_children_and_late_threads_of_a_traced_script_have_mxnet(cli):
    text = """
import subprocess, sys, threading
from concurrent.futures import ThreadPoolExecutor
idle = ThreadPoolExecutor(1)
idle.submit(print).result()
subprocess.run([sys.executable, "-c", "import mxnet"], check=True)
threading.Timer(0.1, lambda: __import__("mxnet").nd.save("late.params", [])).start()
"""
    before = dict(os.environ)
    assert cli("trace", script(text)).status == 0
    assert (Path("late.params").exists(), dict(os.environ)) == (True, before)


def test_the_file_of_a_custom_operator_can_be_loaded(tmp_path):
    """Each command has its own process, since an operator stays registered."""
    (tmp_path / "ops.py").write_text("""
import mxnet as mx
class Twice(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        out_data[0][:] = in_data[0] * 2
@mx.operator.register("twice")
class Prop(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Twice()
if __name__ == "__main__":
    mx.sym.Custom(mx.sym.var("data"), op_type="twice").eval(data=mx.nd.ones(1))
""")

    def run(*args):
        command = [Path(sys.executable).with_name("mxdc"), *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "--load" in run("trace", "ops.py").stderr
    assert "is a CustomOp" in run("check").stdout
    assert run("run", "--load", "ops.py").returncode == 0
