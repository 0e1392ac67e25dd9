"""From a draft to the text of the file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

from mxdc.exporters.pytorch import tidying
from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.printing import INDENT, WIDTH, code_lines, comment_lines, literal_lines, wrapped
from mxdc.exporters.pytorch.spelling import GLOBAL_NAMES, Identifiers, number, string_literal, tuple_of
from mxdc.ir.shapes import UNKNOWN

_BODY = INDENT * 2
_MOST_NAMED = 3
_LOAD = '''\
def load(path: str | Path = WEIGHTS) -> Model:
    """The model with its weights, ready to predict. Call `train()` on it to go on training."""
    model = Model()
    load_model(model, path)
    return model.eval()'''


@cache
def helper_sources() -> dict[str, str]:
    """By name, the functions that a file gets if it calls them."""
    text = (Path(__file__).parent / "templates" / "helpers.py").read_text(encoding="utf-8")
    functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    return {node.name: ast.get_source_segment(text, node) or "" for node in functions}


def _joined(groups: Iterable[Sequence[str]], gap: int = 1) -> list[str]:
    lines: list[str] = []
    for group in filter(None, groups):
        if lines:
            lines += ["" for _ in range(gap)]
        lines += group
    return lines


def _described(operand: Operand) -> str:
    return f"{operand.dtype} {tuple_of('?' if size is UNKNOWN else size for size in operand.shape)}"


def settle_weights(draft: Draft) -> None:
    """Drops the statements that layers made needless, and declares the weights that the others read."""
    needed = {operand.code for operand in draft.outputs}
    statements = tidying.without_unused(draft.statements, needed)
    references = {code: draft.members.reference(weight) for code, weight in draft.weights.items() if code in needed}
    draft.statements = [tidying.substituted(statement, references) for statement in statements]
    draft.outputs = [replace(x, code=references.get(x.code, x.code)) for x in draft.outputs]
    draft.entries = {entry: x for entry, x in draft.entries.items() if x.code in needed and x.code not in references}


class SourceFile:
    """With `recorded`, `forward` returns those values and not the outputs: that is how a wrong layer is found."""

    def __init__(self, draft: Draft, weights_name: str, recorded: Sequence[Operand] | None = None) -> None:
        self._draft = draft
        self._weights_name = weights_name
        self._results = draft.outputs if recorded is None else recorded
        returned = ", ".join(map(str, self._results))
        self._names: dict[str, str] = {}
        for _ in range(2):  # what fits on a line depends on the names, and the names on the lines
            statements = [*deepcopy(draft.statements), *ast.parse(f"return {returned}").body]
            statements = tidying.Chaining(statements, draft, self._names).chained(statements)
            identifiers = Identifiers([*GLOBAL_NAMES, *helper_sources()], draft.prefix)
            self._names = {operand.code: identifiers.new(name) for name, operand in draft.inputs.items()}
            self._names |= tidying.VariableNames(statements, draft, identifiers).chosen()
        self._paragraphs = list(tidying.paragraphs(statements))

    def text(self) -> str:
        model = _joined([["class Model(nn.Module):", *self._init()], self._train(), self._forward()])
        code = "\n".join(model)
        helpers = [source for name, source in helper_sources().items() if re.search(rf"(?<![\w.]){name}\(", code)]
        head = _joined([self._heading(), self._imports("\n".join([code, *helpers])), self._constants()])
        parts = [head, model, *([source] for source in helpers), [_LOAD], self._tables()]
        return "\n".join(_joined(parts, 2)) + "\n"

    def _heading(self) -> list[str]:
        lines = ['"""A model ported from MXNet by mxdc. `load()` gives it with its weights."""']
        if self._draft.remarks:
            lines += ["", "# Where training differs from MXNet:"]
        for text, nodes in self._draft.remarks.items():
            names = ", ".join(string_literal(name[:60]) for name in nodes)
            where = names if len(nodes) <= _MOST_NAMED else f"{len(nodes)} places"
            lines += comment_lines(f"In {where}: {text}", "# - ", "#   ")
        return lines

    def _imports(self, code: str) -> list[str]:
        def uses(name: str) -> bool:
            return any(isinstance(node, ast.Name) and node.id == name for node in nodes)

        nodes = list(ast.walk(ast.parse(code)))
        lines = ["import math"] if uses("math") else []
        lines += ["from pathlib import Path", ""]
        if uses("torch"):
            lines.append("import torch")
        if uses("F"):
            lines.append("import torch.nn.functional as F")
        return [*lines, "from safetensors.torch import load_model", "from torch import Tensor, nn"]

    def _constants(self) -> list[str]:
        return [
            *literal_lines("WEIGHTS = Path(__file__).with_name(", [string_literal(self._weights_name)], ")"),
            "# MXNet's names for the arguments of `forward`.",
            *literal_lines("INPUTS = [", list(map(string_literal, self._draft.inputs)), "]"),
        ]

    def _init(self) -> list[str]:
        """In the paragraphs of `forward`, and otherwise in the order of declaration, which ties rely on."""
        declarations = self._draft.members.declarations
        paragraph_of: dict[str, int] = {}
        for index, paragraph in enumerate(self._paragraphs):
            for statement in paragraph:
                for name in tidying.members_in(statement):
                    paragraph_of.setdefault(name, index)
        by_paragraph = {0: [f"{INDENT}def __init__(self) -> None:", f"{_BODY}super().__init__()"]}
        latest = 0
        for name, statements in declarations.items():
            place = paragraph_of.get(name, 0)
            if name not in self._draft.members.loose:
                place = latest = max(place, latest)
            by_paragraph.setdefault(place, []).extend(code_lines("\n".join(statements), _BODY))
        groups = [by_paragraph[place] for place in sorted(by_paragraph)]
        if self._draft.members.always_predicting:
            groups.append([f"{_BODY}self.train()"])
        return _joined(groups)

    def _train(self) -> list[str]:
        layers = [f"self.{name}" for name in self._draft.members.always_predicting]
        if not layers:
            return []
        return [
            f'{INDENT}def train(self, mode: bool = True) -> "Model":',
            f'{_BODY}"""These layers use their running statistics in training too (`use_global_stats`)."""',
            f"{_BODY}super().train(mode)",
            *literal_lines("for layer in [", layers, "]:", _BODY),
            f"{_BODY}{INDENT}layer.eval()",
            f"{_BODY}return self",
        ]

    def _forward(self) -> list[str]:
        inputs = self._draft.inputs.values()
        arguments = ", ".join(["self", *(f"{self._names[x.code]}: Tensor" for x in inputs)])
        result = "Tensor" if len(self._results) == 1 else "tuple[Tensor, ...]"
        lines = wrapped(f"def forward({arguments}) -> {result}:", INDENT)
        lines += [f"{_BODY}# {self._names[x.code]}: {_described(x)} in the export" for x in inputs]
        return lines + _joined(map(self._paragraph, self._paragraphs))

    def _paragraph(self, statements: Sequence[ast.stmt]) -> list[str]:
        text = "\n".join(map(ast.unparse, statements))
        return code_lines(tidying.PLACEHOLDER.sub(lambda found: self._names[found[0]], text), _BODY)

    def _tables(self) -> list[str]:
        members = self._draft.members
        trained = {
            key: weight_slice.weight
            for key, weight_slice in members.weight_slices.items()
            if weight_slice.weight.is_trained
        }
        rates = {key: number(weight.lr_mult) for key, weight in trained.items() if weight.lr_mult != 1}
        decays = {key: number(weight.wd_mult) for key, weight in trained.items() if weight.wd_mult != 1}
        names = {name: string_literal(key) for name, key in members.names.items()}
        tables = [_table("From MXNet's name of a weight to its key in `state_dict()`.", "NAMES", names)]
        if rates:
            tables.append(_table("Factors on the learning rate, for the optimizer's groups.", "LR_MULT", rates))
        if decays:
            tables.append(_table("Factors on the weight decay, for the optimizer's groups.", "WD_MULT", decays))
        return _joined(tables)


def _table(comment: str, name: str, values: Mapping[str, str]) -> list[str]:
    items = []
    for key, value in values.items():
        item = f"{string_literal(key)}: {value}"
        if len(f"{INDENT}{item},") > WIDTH:
            item = f"{string_literal(key)}: (\n{_BODY}{value}\n{INDENT})"
        items.append(item)
    return [f"# {comment}", *literal_lines(f"{name} = {{", items, "}")]
