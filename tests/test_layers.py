"""The rules of docs/architecture.md that a test can hold. Each is also shown a breach, to prove that it can fail."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mxdc
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import all_ops
from support import architecture
from support.architecture import Sources
from support.networks import convnet, convnet_weights

# A node holds an operator, so `ir` names that type.
UPWARD = {("mxdc.ir.builder", "mxdc.ops.base.op"), ("mxdc.ir.graph", "mxdc.ops.base.op")}
CIRCULAR = {
    ("mxdc.ops.base.context", "mxdc.ops.base.op"),  # for types alone
    (
        "mxdc.exporters.onnx.values",
        "mxdc.exporters.onnx.builder",
    ),  # a value adds its operations to the builder that made it
    ("mxdc.autodiff.tracing.array", "mxdc.autodiff.tracing.functions"),  # numpy dispatches from one to the other
}


@pytest.fixture(scope="module")
def sources():
    return Sources.installed()


def test_no_row_imports_a_lower_one(sources):
    assert set(architecture.upward_imports(sources)) == UPWARD


def test_there_is_no_import_circle_outside_the_frontend(sources):
    assert architecture.circles(sources, UPWARD | CIRCULAR) == []


def test_the_commands_use_only_public_names_and_renderers(sources):
    assert architecture.deep_imports_of_commands(sources) == []


def test_no_package_touches_the_private_members_of_another(sources):
    assert architecture.private_accesses(sources) == []


def test_no_operator_is_recognised_by_name_or_by_probing(sources):
    assert architecture.name_tests(sources) == []


@pytest.mark.parametrize(
    "check, path, code",
    [
        ("upward_imports", "mxdc/ir/x.py", "import mxdc.model.model"),
        ("upward_imports", "mxdc/ir/x.py", "from ..model.model import Model"),
        ("upward_imports", "mxdc/ir/__init__.py", "from .. import model"),
        ("upward_imports", "mxdc/api/x.py", "from mxdc import Model"),
        ("upward_imports", "mxdc/exporters/x.py", "import mxdc"),
        ("upward_imports", "mxdc/model/x.py", "def f():\n    from mxdc.compare.distance import norm"),
        ("upward_imports", "mxdc/model/x.py", "from mxdc.runs.planning import plan_backward"),
        ("upward_imports", "mxdc/runs/x.py", "from mxdc.samples.batches import BatchRun"),
        ("upward_imports", "mxdc/compare/x.py", "from mxdc.exporters.onnx.running import OnnxFile"),
        ("upward_imports", "mxdc/render/x.py", "if TYPE_CHECKING:\n    from mxdc.api.run import Runner"),
        ("circles", "mxdc/model/state.py", "def f():\n    from . import model"),
        ("deep_imports_of_commands", "mxdc_cli/x.py", "from mxdc.model.model import load"),
        ("deep_imports_of_commands", "mxdc_cli/x.py", "print(model.inner)"),
        ("private_accesses", "mxdc/api/x.py", "print(model._secret)"),
        ("private_accesses", "mxdc/api/x.py", "model._secret = 1"),
        ("private_accesses", "mxdc/api/x.py", "from mxdc.model.model import _helper"),
        ("name_tests", "mxdc/passes/x.py", "node.op.name == 'relu'"),
        ("name_tests", "mxdc/passes/x.py", "op.name in SUMS"),
        ("name_tests", "mxdc/passes/x.py", "op.spelling.startswith('_np')"),
        ("name_tests", "mxdc/hazards/x.py", "getattr(node.op, 'wiring', None)"),
    ],
)
def test_a_planted_breach_is_found(check, path, code):
    clean = {"mxdc/model/model.py": "import mxdc.model.state\nclass Model:\n    _secret = 0", "mxdc/model/state.py": ""}
    clean["mxdc/model/__init__.py"] = ""
    find = getattr(architecture, check)
    assert not find(Sources(clean))
    assert find(Sources(clean | {path: code}))


def test_the_public_names_are_the_same_at_run_time_and_for_type_checkers():
    tree = ast.parse(Path(mxdc.__file__).read_text(encoding="utf-8"))
    typed = next(node for node in tree.body if isinstance(node, ast.If))
    imported = {(each.module, alias.name) for each in typed.body for alias in each.names}
    assert imported == {(f"mxdc.{module}", name) for module, names in mxdc._MODULES.items() for name in names}
    assert sorted(mxdc.__all__) == sorted(name for _, name in imported)


def test_no_two_operators_claim_a_name():
    all_ops()
    classes, claims = [Op], {}
    while classes:
        cls = classes.pop()
        classes += cls.__subclasses__()
        if "aliases" in vars(cls) and cls is not Op and cls.__module__.startswith("mxdc."):
            for name in {cls.name, *cls.aliases}:
                claims.setdefault(name, set()).add(cls)
    assert {name: owners for name, owners in claims.items() if len(owners) > 1} == {}


def test_every_public_name_loads():
    assert all(getattr(mxdc, name) is not None for name in mxdc.__all__)


def test_infer_and_plan_only_import_nothing_heavy(tmp_path):
    mxdc.save(convnet().model(weights=convnet_weights()), tmp_path / "graph.json")
    script = """
import sys
from mxdc_cli.main import main
from mxdc.ops.base.registry import all_ops
assert main(["infer", "--shape", "data=1,3,8,8"]) == main(["backward", "--plan-only", "--shape", "data=1,3,8,8"]) == 0
all_ops()
print({"numpy", "scipy", "graphviz", "PIL", "onnx", "rich"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"
