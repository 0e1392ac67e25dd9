"""The option groups that commands share, and the model or plan that they describe."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from mxdc.api.model import Model, load
from mxdc.formats.values import load_arrays

Command = Callable[..., int | None]
FILE = click.Path(readable=False)  # only for shell completion: the library reports what is wrong with a path


class Assignment(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic only in newer click
    """NAME=VALUE. A name may hold `=` itself; `from_left` is for values that may (paths)."""

    def __init__(self, metavar: str, parse: Callable[[str], Any] = str, from_left: bool = False) -> None:
        self.name, self.parse, self.from_left = metavar, parse, from_left

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        name, equals, text = value.partition("=") if self.from_left else value.rpartition("=")
        try:
            if not equals or not name:
                raise ValueError(value)
            return name, self.parse(text)
        except ValueError:
            self.fail(f"`{value}` is not of the form {self.name}", param, ctx)


def parse_shape(text: str) -> list[int | None]:
    inner = text.strip().strip("()[]").strip().removesuffix(",")
    sizes = re.split(r"\s*[,xX×]\s*|\s+", inner) if inner else []
    return [None if size in ("?", "None", "-1") else int(size.removesuffix("L")) for size in sizes]


def _all(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(function: Command) -> Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
seed_option = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed for all random values.")
load_option = click.option(
    "--load",
    "plugins",
    multiple=True,
    type=FILE,
    metavar="FILE.py",
    help="Execute this file to register operators or backends.",
)
model_flags = _all(
    click.option(
        "--params", type=FILE, metavar="FILE", help="Weights (.params or .npz). Default: the file beside the graph."
    ),
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        type=Assignment("NAME=1,3,224,224", parse_shape),
        help="A variable's shape; ? is an unknown size.",
    ),
    click.option("--dtype", "dtypes", multiple=True, type=Assignment("NAME=float16"), help="A variable's dtype."),
    click.option("--stype", "stypes", multiple=True, type=Assignment("NAME=csr"), help="A variable's storage type."),
    click.option(
        "--inputs", "input_files", multiple=True, type=FILE, metavar="FILE.npz", help="Values by variable name."
    ),
    click.option(
        "--input",
        "named_inputs",
        multiple=True,
        type=Assignment("NAME=FILE", from_left=True),
        help="One value: .npy, scipy's .npz or LibSVM text.",
    ),
    click.option(
        "--output", "cut_at", multiple=True, metavar="NODE", help="Cut the graph here, and make this an output."
    ),
    load_option,
)
_MODEL_KEYS = ("params", "shapes", "dtypes", "stypes", "input_files", "named_inputs", "cut_at", "plugins")


def load_plugins(paths: tuple[str, ...]) -> None:
    if paths:
        from mxdc.api.plugins import load_plugin

        for path in paths:
            load_plugin(path)


def open_model(graph: str | None, flags: dict[str, Any]) -> Model:
    """The model that `model_flags` describe."""
    load_plugins(flags["plugins"])
    model = load(graph, flags["params"] or True)
    values: dict[str, Any] = {name: value for path in flags["input_files"] for name, value in load_arrays(path).items()}
    model = model.given(
        values, shapes=dict(flags["shapes"]), dtypes=dict(flags["dtypes"]), stypes=dict(flags["stypes"])
    )
    if flags["named_inputs"]:
        from mxdc.api.inputs import with_input_files

        model = with_input_files(model, dict(flags["named_inputs"]))
    return model.cut(flags["cut_at"]) if flags["cut_at"] else model


def takes_model(function: Command) -> Command:
    """Adds GRAPH and `model_flags`; the command gets `model` in their place."""

    @wraps(function)
    def with_model(graph: str | None, **options: Any) -> int | None:
        return function(model=open_model(graph, {key: options.pop(key) for key in _MODEL_KEYS}), **options)

    return click.argument("graph", required=False, type=FILE)(model_flags(with_model))


_plan_flags = _all(
    click.option(
        "--static-alloc/--dynamic-alloc", default=False, help="Bind buffers once, or (the default) allocate on the way."
    ),
    click.option("--static-shape", is_flag=True, help="With --static-alloc: never plan again for other shapes."),
    click.option("--predict-mode", is_flag=True, help="No dropout, and BatchNorm's moving statistics."),
    click.option(
        "--grad-req",
        multiple=True,
        type=Assignment("NAME=null|write|add"),
        help="NAME may be a glob; a later one wins. Default: write.",
    ),
    click.option(
        "--grad-stype",
        multiple=True,
        type=Assignment("NAME=STYPE"),
        help="A gradient's storage type. Default: as inferred.",
    ),
)


def takes_plan_options(function: Command) -> Command:
    """Adds backward's planning options; the command gets `plan_options`, the keywords for `mxdc.plan`."""

    @wraps(function)
    def with_options(predict_mode: bool, **options: Any) -> int | None:
        chosen = {key: options.pop(key) for key in ("static_alloc", "static_shape", "grad_req", "grad_stype")}
        return function(plan_options=chosen | {"train": not predict_mode}, **options)

    return _plan_flags(with_options)
