"""The rules of docs/architecture.md that a test can hold."""

import ast
import subprocess
import sys
from pathlib import Path

import mxdc
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import all_ops
from support.networks import convnet, convnet_weights

CORE = Path(mxdc.__file__).parent
LAYERS = [
    {"diagnostics", "lazy", "limits", "arrays", "gc_pause", "json_reports", "version"},
    {"ir"},
    {"ops"},
    {"formats"},
    {"inference", "autodiff"},
    {"passes"},
    {"planning"},
    {"runtime"},
    {"model"},
    {"compare"},
    {"frontend", "onnx", "hazards"},
    {"render"},
    {"api"},
    {"mxnet", "__init__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def imported_layers(tree):
    """Imports for type checking alone do not count."""
    if isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING":
        return
    if isinstance(tree, ast.ImportFrom | ast.Import):
        prefix = f"{tree.module}." if isinstance(tree, ast.ImportFrom) else ""
        paths = [(prefix + alias.name).split(".") for alias in tree.names]
        yield from (path[1] for path in paths if path[0] == "mxdc" and len(path) > 1 and path[1] in RANK)
    for child in ast.iter_child_nodes(tree):
        yield from imported_layers(child)


def test_no_layer_imports_a_higher_one():
    upward = [
        (str(file.relative_to(CORE)), layer)
        for file in CORE.rglob("*.py")
        for layer in imported_layers(ast.parse(file.read_text(encoding="utf-8")))
        if RANK[layer] > RANK[file.relative_to(CORE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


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
print({"numpy", "scipy", "graphviz", "PIL", "onnx"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"
