"""Reads source code and lists its breaches of the architecture's rules.

Every check takes `Sources`, so that a test can hand it a planted breach as well as the real tree.
"""

import ast
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

import mxdc
import mxdc_cli

# A row imports only from itself and from the rows above it.
ROWS = [
    {"diagnostics", "lazy", "limits", "arrays", "gc_pause", "json_reports", "plugin_errors", "version"},
    {"ir"},
    {"ops"},
    {"formats"},
    {"inference", "autodiff"},
    {"passes"},
    {"planning"},
    {"runtime"},
    {"model"},
    {"runs"},
    {"samples", "compare"},
    {"frontend", "exporters", "hazards"},
    {"render"},
    {"api"},
    {"mxdc", "mxnet"},
    {"mxdc_cli"},
]
RANK = {name: rank for rank, row in enumerate(ROWS) for name in row}
DOCUMENTED_BY_PYTHON = {"_replace", "_asdict", "_fields", "_make", "_getframe"}
PLUMBING = ("mxdc.formats.guard", "mxdc.formats.writing", "mxdc.gc_pause")
IN_REAL_MXNET = "mxdc.hazards.observe.worker"
STAND_IN = "mxdc.frontend.mxnet"


def package_of(module):
    """`mxdc.ir.graph` is in `ir`."""
    parts = module.split(".")
    return parts[1] if parts[0] == "mxdc" and len(parts) > 1 else parts[0]


def is_within(module, *prefixes):
    return any(module == prefix or module.startswith(f"{prefix}.") for prefix in prefixes)


class Sources:
    """`texts` are by path, such as `mxdc/ir/graph.py`."""

    def __init__(self, texts):
        self.nodes = {}
        self.folder = {}
        for path, text in texts.items():
            dotted = path.removesuffix(".py").replace("/", ".")
            module = dotted.removesuffix(".__init__")
            self.nodes[module] = list(ast.walk(ast.parse(text)))
            self.folder[module] = dotted.rpartition(".")[0]

    @classmethod
    def installed(cls):
        texts = {}
        for package in (mxdc, mxdc_cli):
            root = Path(package.__file__).parent
            for file in root.rglob("*.py"):
                texts[file.relative_to(root.parent).as_posix()] = file.read_text(encoding="utf-8")
        return cls(texts)

    def all_of(self, *kinds):
        return [(module, node) for module, nodes in self.nodes.items() for node in nodes if isinstance(node, kinds)]

    def imports(self):
        """Pairs of our own modules, wherever the import stands: in a function and under TYPE_CHECKING too."""
        pairs = set()
        for module, node in self.all_of(ast.Import):
            pairs.update((module, alias.name) for alias in node.names)
        for module, node in self.all_of(ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), self.folder[module])
            for alias in node.names:
                inner = f"{base}.{alias.name}"
                pairs.add((module, inner if inner in self.nodes else base))
        return sorted(pair for pair in pairs if is_within(pair[1], "mxdc", "mxdc_cli"))


def upward_imports(sources):
    return [pair for pair in sources.imports() if RANK[package_of(pair[1])] > RANK[package_of(pair[0])]]


def circles(sources, ignored=()):
    """The sets of modules that import each other, once the imports `ignored` are taken out."""
    modules = sorted(sources.nodes)
    edges = np.zeros((len(modules), len(modules)), bool)
    for pair in sources.imports():
        if pair not in ignored and pair[1] in sources.nodes:
            edges[modules.index(pair[0]), modules.index(pair[1])] = True
    groups = defaultdict(list)
    for module, label in zip(modules, connected_components(edges, connection="strong")[1], strict=True):
        groups[label].append(module)
    found = [group for group in groups.values() if len(group) > 1]
    return [group for group in found if any(package_of(module) != "frontend" for module in group)]


def deep_imports_of_commands(sources):
    """What the commands use besides the public names, the renderers, and the plumbing for files and the collector."""
    allowed = ("mxdc_cli", "mxdc.render", "mxdc.diagnostics", *PLUMBING)
    found = [
        pair
        for pair in sources.imports()
        if package_of(pair[0]) == "mxdc_cli" and pair[1] != "mxdc" and not is_within(pair[1], *allowed)
    ]
    insides = [(module, node) for module, node in sources.all_of(ast.Attribute) if node.attr == "inner"]
    return found + [(module, ast.unparse(node)) for module, node in insides if package_of(module) == "mxdc_cli"]


def _is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in DOCUMENTED_BY_PYTHON


def _is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def private_accesses(sources):
    """Underscored members that a package uses and does not define. Without types, members are told by name."""
    defined = defaultdict(set)
    for module, node in sources.all_of(ast.Attribute):
        if isinstance(node.ctx, ast.Store) and _is_own(node):
            defined[package_of(module)].add(node.attr)
    for module, node in sources.all_of(ast.Name):
        if isinstance(node.ctx, ast.Store):
            defined[package_of(module)].add(node.id)
    for module, node in sources.all_of(ast.FunctionDef, ast.ClassDef):
        defined[package_of(module)].add(node.name)
    found = []
    for module, node in sources.all_of(ast.Attribute):
        if _is_private(node.attr) and not _is_own(node) and node.attr not in defined[package_of(module)]:
            found.append((module, ast.unparse(node)))
    for module, node in sources.all_of(ast.ImportFrom):
        if not node.level and is_within(node.module, "mxdc") and package_of(node.module) != package_of(module):
            found += [(module, alias.name) for alias in node.names if _is_private(alias.name)]
    return [(module, what) for module, what in found if not is_within(module, STAND_IN, "mxdc.mxnet", IN_REAL_MXNET)]


def _is_operator(node):
    last = ast.unparse(node).rpartition(".")[2]
    return last in ("op", "forward") or last.endswith("_op")


def _is_operator_name(node):
    return isinstance(node, ast.Attribute) and node.attr in ("name", "spelling") and _is_operator(node.value)


def name_tests(sources):
    """Operators that are recognised by name, or probed for a member that `Op` does not declare."""
    found = []
    for module, node in sources.all_of(ast.Compare, ast.Attribute):
        if isinstance(node, ast.Compare):
            is_test = any(map(_is_operator_name, [node.left, *node.comparators]))
        else:
            is_test = node.attr in ("startswith", "endswith") and _is_operator_name(node.value)
        if is_test and not is_within(
            module, "mxdc.ops", "mxdc.hazards", "mxdc.exporters.onnx.converters", "mxdc.exporters.pytorch.converters"
        ):
            found.append((module, ast.unparse(node)))
    for module, node in sources.all_of(ast.Call):
        is_probe = isinstance(node.func, ast.Name) and node.func.id in ("getattr", "hasattr")
        if is_probe and _is_operator(node.args[0]) and isinstance(node.args[1], ast.Constant):
            found.append((module, ast.unparse(node)))
    return found
