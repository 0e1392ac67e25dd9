"""The text of one `nn.Module` class."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import groupby

from mxdc.exporters.pytorch import tidying
from mxdc.exporters.pytorch.draft import DEVICE, Draft
from mxdc.exporters.pytorch.helpers import helper_sources
from mxdc.exporters.pytorch.members import Member, dtype_paths
from mxdc.exporters.pytorch.printing import INDENT, code_lines, wrapped
from mxdc.exporters.pytorch.spelling import GLOBAL_NAMES, PLACEHOLDER, Identifiers, string_literal
from mxdc.exporters.pytorch.structure.classes import ModuleClass

BODY = INDENT * 2
RETURN_LOGITS = "return_logits"
_MOST_TYPED_OUTPUTS = 4
_SYMBOLIC = re.compile(rf"\b(FLOAT\d\d|{DEVICE})\b")


def attribute_code(path: str) -> str:
    """Spell a dotted path as an expression: `stage1.0.conv` is `self.stage1[0].conv`."""
    return "self." + re.sub(r"\.(\d+)\b", r"[\1]", path)


def joined(groups: Iterable[Sequence[str]], gap: int = 1) -> list[str]:
    lines: list[str] = []
    for group in filter(None, groups):
        lines += ["" for _ in range(gap if lines else 0)]
        lines += group
    return lines


def _items(children: Sequence[Member]) -> list[str]:
    runs = [(code, len(list(run))) for code, run in groupby(child.constructor for child in children)]
    return [code if length == 1 else f"*({code} for _ in range({length}))" for code, length in runs]


def _declaration(name: str, member: Member, indent: str) -> list[str]:
    target = f"self.{name}"
    if member.children:
        start, end = ("([", "])") if member.constructor == "nn.ModuleList" else ("(", ")")
        if len(items := _items(member.children)) == 1 and start == "([":
            start, items, end = "(", [items[0].removeprefix("*(").removesuffix(")")], ")"
        code = f"{target} = {member.constructor}{start}{', '.join(items)}{end}"
    elif member.role == "buffer":
        code = f"self.register_buffer({string_literal(name)}, {member.constructor})"
    else:
        code = (
            f"{target} = nn.Parameter({member.constructor})"
            if member.role == "parameter"
            else f"{target} = {member.constructor}"
        )
    frozen = [f"{attribute_code(name + slot)}.requires_grad_(False)" for slot in member.frozen]
    return code_lines("\n".join([code, *frozen]), indent)


def _declarations(members: Mapping[str, Member]) -> list[str]:
    lines = []
    for condition, group in groupby(members.items(), lambda item: item[1].condition):
        items = list(group)
        if condition:
            lines += [f"{BODY}self.{name} = nn.Identity()" for name, _ in items]
            lines.append(f"{BODY}if {condition}:")
        lines += [line for item in items for line in _declaration(*item, BODY + INDENT * bool(condition))]
    return lines


class ClassSource:
    """`arguments` gives the inputs fixed names. `logits` are the outputs whose logits end the class's `return`."""

    def __init__(
        self, module: ModuleClass, draft: Draft, arguments: Mapping[str, str] | None = None, logits: Sequence[int] = ()
    ) -> None:
        self._module = module
        self._draft = draft
        self._markers: list[str] = []
        self._has_logits = bool(logits)
        written = self._with_placement(_with_logits(module.statements, logits))
        fixed = {code: name for code, name in (arguments or {}).items() if (code, name) != (module.inputs[0], "x")}
        self.names: dict[str, str] = {}
        for _ in range(2):  # What fits on a line depends on the names, and the names on the lines.
            statements = deepcopy(written)
            statements = tidying.Chaining(statements, module.members, draft.roles, self.names).chained(statements)
            identifiers = Identifiers([*GLOBAL_NAMES, *helper_sources(), RETURN_LOGITS], draft.prefix)
            self.names = {code: identifiers.new(name) for code, name in fixed.items()}
            unnamed = [code for code in module.inputs if code not in self.names]
            self.names |= tidying.variable_names(unnamed, statements, draft, identifiers)
        self._statements = statements

    def _holder(self, dtype: str | None) -> str:
        """Return a tensor that has this dtype and follows the module's `to()`. None asks for the device."""
        module = self._module
        if dtype is None and module.inputs:
            return module.inputs[0]
        weights = dtype_paths(module.members)
        if path := weights.get(dtype or next(iter(weights), "")):
            return attribute_code(path)
        inputs = [x.code for x in self._draft.inputs.values() if x.dtype == dtype and x.code in module.inputs]
        if inputs and not weights:
            return inputs[0]
        self._markers.append(dtype or "float32")
        return f"self._{self._markers[-1]}"

    def _with_placement(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Give the symbolic dtypes and the device their values. One that is used twice gets a variable."""
        code = "\n".join(map(ast.unparse, statements))
        uses = Counter(_SYMBOLIC.findall(code))
        values = {}
        for symbol in uses:
            is_dtype = symbol != DEVICE
            values[symbol] = f"{self._holder(symbol.lower())}.dtype" if is_dtype else f"{self._holder(None)}.device"
            if uses[symbol] > 1:
                is_only = is_dtype and len(uses.keys() - {DEVICE}) == 1
                variable = self._draft.placeholder("dtype" if is_only else symbol.lower(), is_tensor=False)
                code = f"{variable} = {values[symbol]}\n{code}"
                values[symbol] = variable
        return ast.parse(_SYMBOLIC.sub(lambda found: values[found[0]], code)).body

    def lines(self, ties: Sequence[str] = (), comments: Sequence[str] = ()) -> list[str]:
        return joined([[f"class {self._module.name}(nn.Module):", *self._init(ties)], self._forward(comments)])

    def _init(self, ties: Sequence[str]) -> list[str]:
        module = self._module
        parameters = ", ".join(["self", *(each.declaration() for each in module.parameters)])
        lines = [*wrapped(f"def __init__({parameters}) -> None:", INDENT), f"{BODY}super().__init__()"]
        lines += [f"{BODY}self.{attribute} = {name}" for name, attribute in module.stored.items()]
        lines += _declarations(module.members)
        if self._markers:
            lines.append(f"{BODY}# An empty buffer gives `forward` a dtype that follows `to()`.")
        markers = [
            f'self.register_buffer("_{dtype}", torch.empty(0, dtype=torch.{dtype}), persistent=False)'
            for dtype in dict.fromkeys(self._markers)
        ]
        return lines + code_lines("\n".join([*markers, *ties]), BODY)

    def _forward(self, comments: Sequence[str]) -> list[str]:
        arguments = ["self", *(f"{self.names[code]}: Tensor" for code in self._module.inputs)]
        arguments += [f"{RETURN_LOGITS}: bool = False"] * self._has_logits
        ending = self._statements[-1]
        count = len(ending.value.elts) if isinstance(ending, ast.Return) and isinstance(ending.value, ast.Tuple) else 1
        result = " -> Tensor" if count == 1 else f" -> tuple[{', '.join(['Tensor'] * count)}]"
        header = f"def forward({', '.join(arguments)}){result if count <= _MOST_TYPED_OUTPUTS else ''}:"
        texts = ("\n".join(map(ast.unparse, each)) for each in tidying.paragraphs(self._statements))
        named = (PLACEHOLDER.sub(lambda found: self.names[found[0]], text) for text in texts)
        return [*wrapped(header, INDENT), *comments, *joined(code_lines(text, BODY) for text in named)]


def _with_logits(statements: Sequence[ast.stmt], logits: Sequence[int]) -> list[ast.stmt]:
    """Return the logits early if `return_logits` is set. A single result loses its tuple."""
    *body, ending = statements
    assert isinstance(ending, ast.Return) and ending.value
    values = list(map(ast.unparse, ending.value.elts if isinstance(ending.value, ast.Tuple) else [ending.value]))
    outputs = values[: len(values) - len(logits)]
    early = dict(enumerate(outputs)) | dict(zip(logits, values[len(outputs) :], strict=True))
    last = ast.parse(f"return {', '.join(outputs)}").body
    if not logits:
        return body + last
    needed = set(PLACEHOLDER.findall(" ".join(early.values())))
    first: list[ast.stmt] = []
    for statement in reversed(body):
        if isinstance(statement, ast.Assign) and needed.isdisjoint(tidying.written_by(statement)):
            last.insert(0, statement)
        else:
            first.insert(0, statement)
            needed.update(tidying.read_by(statement))
    return [*first, *ast.parse(f"if {RETURN_LOGITS}: return {', '.join(early.values())}").body, *last]
