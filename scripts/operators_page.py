"""Writes docs/operators.md from the registry: `python scripts/operators_page.py`."""

from __future__ import annotations

from pathlib import Path

from mxdc.api.ops import operators
from mxdc.render.operators import GRADIENT_MEANINGS, OperatorInfo

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
INTRODUCTION = """\
# Operators

<!-- Written by scripts/operators_page.py. Change that script, not this page. -->

mxdc knows {count} operators, under {names} names. `mxdc ops` shows the same data as this page:

```sh
mxdc ops samples/custom-symbol.json   # will this graph run?
mxdc ops Convolution                  # one operator, with the values that its attributes take
mxdc ops --filter '*roi*' --json
```

With a graph, the command covers subgraphs too, and exits with 0 whether or not the graph can run; `"runs"` in the
JSON says which. In Python, `mxdc.operators(model)` gives the same list.
[Custom operators](custom-operators.md) shows how to add one that is missing.

## Reading the tables

| Gradient | Meaning |
|---|---|
{meanings}

*Sparse* marks operators with kernels for some mixes of csr and row_sparse values. Any other sparse input is made
dense first. Attributes are shown with their defaults, and required ones in bold. Attributes that cannot change a
result, such as `workspace` and `cudnn_off`, are accepted and not listed.

*ONNX* marks the {exporting} operators that [export](export.md); `fixed` means only when their inputs have no dynamic
dimension. That page lists the attributes and dtypes that are refused. *PyTorch* marks the {ported} that can be
[written as PyTorch source](pytorch.md).

## Limits

- Optimizer updates (`sgd_update`, `multi_lars`...), the DGL graph operators, intgemm, OpenCV's functions
  (`_cvimdecode`...) and `_contrib_calibrate_entropy` are not implemented.
- `_contrib_quantized_rnn` is inferred and drawn, but does not run. [The other int8 layers](export.md#int8) do.
- `SoftmaxOutput` with `out_grad=True` does what MXNet 1.9.1 does: it multiplies its gradient by its own output, and
  ignores the incoming gradient.
- `_image_resize` of uint8 images with cubic or Lanczos weights may differ from MXNet's by one level.
- Random operators draw from MXNet's distributions, but not its numbers. The same `--seed` gives the same values.
- A random input suits the operators that read it, directly or through reshapes: indices are in range, and a matrix for
  `_linalg_potrf` is positive definite. Other conditions, such as a box's corners in order, need `--inputs`.
"""
FAMILIES = {
    "Images": ("_image_",),
    "Linear algebra": ("_linalg_",),
    "Random numbers": ("_random_", "_sample_"),
    "Contributed operators": ("_contrib_",),
    "The numpy API": ("_np",),
}


def row(info: OperatorInfo) -> str:
    name = f"`{info.name}`" + (" (does not run)" if info.refusal else "")
    attributes = [f"**`{a.name}`**" if a.default is None else f"`{a.name}={a.default}`" for a in info.attributes]
    aliases = " ".join(f"`{alias}`" for alias in info.aliases)
    support = [
        info.gradient,
        "yes" * info.sparse,
        "" if info.export == "no" else info.export,
        "yes" if info.torch else "",
    ]
    return f"| {' | '.join([name, *support, ' '.join(attributes), aliases])} |"


def page() -> str:
    infos = operators()
    sections: dict[str, list[str]] = {title: [] for title in ("Layers", "Arrays", *FAMILIES)}
    for info in sorted(infos, key=lambda info: (info.name.lstrip("_").lower(), info.name)):
        rest = "Layers" if info.name[0].isupper() else "Arrays"
        sections[next((title for title, starts in FAMILIES.items() if info.name.startswith(starts)), rest)].append(
            row(info)
        )
    text = INTRODUCTION.format(
        count=len(infos),
        exporting=sum(info.export != "no" for info in infos),
        ported=sum(info.torch for info in infos),
        names=sum(1 + len(info.aliases) for info in infos),
        meanings="\n".join(f"| {word} | {meaning} |" for word, meaning in GRADIENT_MEANINGS.items()),
    )
    header = "| Operator | Gradient | Sparse | ONNX | PyTorch | Attributes | Aliases |\n|---|---|---|---|---|---|---|"
    return text + "".join("\n".join(["", f"## {title}", "", header, *rows, ""]) for title, rows in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
