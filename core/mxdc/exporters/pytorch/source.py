"""The text of the generated file."""

from __future__ import annotations

from mxdc.exporters.pytorch.class_source import BODY, ClassSource, attribute_code, joined
from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.helpers import helpers_for, names_in
from mxdc.exporters.pytorch.losses import loss_lines
from mxdc.exporters.pytorch.optimizer import optimizer_lines
from mxdc.exporters.pytorch.printing import comment_lines, literal_lines, table_lines
from mxdc.exporters.pytorch.spelling import string_literal, tuple_of
from mxdc.exporters.pytorch.structure.layout import Layout
from mxdc.ir.shapes import UNKNOWN

NAMES_KEY = "mxnet_names"  # in the metadata of the weights file
_MOST_NAMED = 3
_LOAD = '''\
def load(path: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in eval mode. Call `train()` to fine-tune."""
    model = Model()
    load_model(model, path)
    return model.eval()'''
_NAMES_COMMENT = "From MXNet's name of a weight to its key in `state_dict()`."
_STORED_NAMES = f"""\
# {_NAMES_COMMENT} WEIGHTS holds it.
METADATA = WEIGHTS.exists() and safe_open(WEIGHTS, "pt").metadata() or {{}}
NAMES = json.loads(METADATA.get("{NAMES_KEY}", "null"))"""


def _described(operand: Operand) -> str:
    return f"{operand.dtype} {tuple_of('?' if size is UNKNOWN else size for size in operand.shape)}"


def _imports(code: str) -> list[str]:
    used = names_in(code)
    standard = [f"import {name}" for name in ("json", "math") if name in used]
    optional = {
        "torch": "import torch",
        "F": "import torch.nn.functional as F",
        "safe_open": "from safetensors import safe_open",
    }
    others = [line for name, line in optional.items() if name in used]
    return [
        *standard,
        "from pathlib import Path",
        "",
        *others,
        "from safetensors.torch import load_model",
        "from torch import Tensor, nn",
    ]


class SourceFile:
    def __init__(self, draft: Draft, layout: Layout, weights_name: str) -> None:
        self._draft = draft
        self._layout = layout
        self._weights_name = weights_name
        self.names = {name: layout.key(key) for name, key in draft.members.names.items()}
        self.stores_names = len(layout.classes) > 1  # A line for each weight would be most of such a file.

    def text(self) -> str:
        draft = self._draft
        classes = [ClassSource(each, draft).lines() for each in self._layout.classes[:-1]]
        code = [*classes, self._model(), loss_lines(draft.losses, len(draft.outputs)), *draft.stubs]
        weights = {self._layout.key(key): each.weight for key, each in draft.members.weight_slices.items()}
        names = {name: string_literal(key) for name, key in self.names.items()}
        table = [_STORED_NAMES] if self.stores_names else table_lines(_NAMES_COMMENT, "NAMES", names)
        helpers = helpers_for("\n".join(joined(code)))
        body = [*code, *([source] for source in helpers), [_LOAD], *optimizer_lines(weights), table]
        text = "\n".join(joined(body, 2))
        return "\n".join([*joined([self._heading(), _imports(text), self._constants()]), "", "", text, ""])

    def _model(self) -> list[str]:
        draft, layout = self._draft, self._layout
        arguments = {x.code: draft.hints[x.code] for x in draft.inputs.values()}
        source = ClassSource(layout.classes[-1], draft, arguments, list(draft.logits) if layout.has_logits else ())
        ties = [
            f"{attribute_code(layout.key(key))} = {attribute_code(layout.key(home))}"
            for key, home in draft.members.ties
        ]
        shapes = [f"{source.names[x.code]}: {_described(x)}".replace(" ", "\0") for x in draft.inputs.values()]
        comments = comment_lines(f"Exported with {', '.join(shapes)}", f"{BODY}# ", f"{BODY}# ") if shapes else []
        return source.lines(ties, [line.replace("\0", " ") for line in comments])

    def _heading(self) -> list[str]:
        lines = ['"""A model ported from MXNet by mxdc. `load()` gives it with its weights."""']
        if self._draft.stubs:
            lines += ["", "# INCOMPLETE: each function named `missing_...` raises until you write it."]
        if self._draft.frozen:
            lines += ["", "# The graph was traced from one call, so check these against the script:"]
        for text in self._draft.frozen:
            lines += comment_lines(f"{string_literal(text[0].upper() + text[1:])[1:-1]}.", "# - ", "#   ")
        if self._draft.remarks:
            lines += ["", "# Where training differs from MXNet:"]
        for text, nodes in self._draft.remarks.items():
            names = ", ".join(string_literal(name[:60]) for name in nodes)
            where = names if len(nodes) <= _MOST_NAMED else f"{len(nodes)} places"
            lines += comment_lines(f"In {where}: {text}", "# - ", "#   ")
        return lines

    def _constants(self) -> list[str]:
        return [
            *literal_lines("WEIGHTS = Path(__file__).with_name(", [string_literal(self._weights_name)], ")"),
            "# MXNet's names for the arguments of `forward`.",
            *literal_lines("INPUTS = [", list(map(string_literal, self._draft.inputs)), "]"),
        ]
