"""The option groups that commands share, and the model or plan that they describe."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click

from mxdc.diagnostics import MxdcError, quoted, warn
from mxdc.formats.values import load_arrays
from mxdc.model.model import Model, as_model, load
from mxdc_cli.progress import showing_progress, stage

Command = Callable[..., int | None]
FILE = click.Path(readable=False)  # only for shell completion: the library reports what is wrong with a path


class Assignment(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic only in newer click
    """NAME=VALUE. A name may hold `=` itself; `from_left` is for values that may (paths)."""

    def __init__(self, metavar: str, parse: Callable[[str], Any] = str, from_left: bool = False) -> None:
        self.name = metavar
        self.parse = parse
        self.from_left = from_left

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name  # click would put it in capitals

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


def _parse_size(text: str) -> tuple[int, int]:
    sizes = [size or 0 for size in parse_shape(text)]
    if len(sizes) not in (1, 2) or not all(0 < size <= 1 << 14 for size in sizes):
        raise ValueError(text)
    return sizes[0], sizes[-1]


def _parse_numbers(text: str) -> list[float]:
    fractions = [item.partition("/") for item in text.strip("()[] ").split(",")]
    return [float(top) / float(bottom or 1) for top, _, bottom in fractions]


def _parsed(metavar: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return parse(text)
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"`{text}` is not of the form {metavar}") from None

    convert.__name__ = metavar  # click shows it in --help
    return convert


def option_group(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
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
model_flags = option_group(
    click.option(
        "--params",
        type=FILE,
        metavar="FILE",
        help="Weights (.params, .npz or .safetensors). Default: the file beside the graph.",
    ),
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        type=Assignment("NAME=1,3,224,224", parse_shape),
        help="A variable's shape; ? is an unknown size.",
    ),
    click.option(
        "--dtype", "dtypes", multiple=True, type=Assignment("NAME=float16", str.lower), help="A variable's dtype."
    ),
    click.option(
        "--stype", "stypes", multiple=True, type=Assignment("NAME=csr", str.lower), help="A variable's storage type."
    ),
    click.option(
        "--inputs", "input_files", multiple=True, type=FILE, metavar="FILE.npz", help="Values by variable name."
    ),
    click.option(
        "--input",
        "named_inputs",
        multiple=True,
        type=Assignment("NAME=FILE", from_left=True),
        help="One value: .npy, scipy's .npz, LibSVM text or a photo.",
    ),
    click.option(
        "--output", "cut_at", multiple=True, metavar="NODE", help="Cut the graph here, and make this an output."
    ),
    click.option(
        "--match-weights", is_flag=True, help="Match weights saved under other names by name, order and shape."
    ),
    load_option,
)
_image_flags = option_group(
    click.option(
        "--resize", type=_parsed("HxW", _parse_size), help="Photos: the size. Default: one that fits the network."
    ),
    click.option(
        "--mean",
        type=_parsed("R,G,B", _parse_numbers),
        help="Photos: subtracted from the pixels, which run from 0 to 255.",
    ),
    click.option("--std", type=_parsed("R,G,B", _parse_numbers), help="Photos: then divided by this."),
    click.option("--scale", type=_parsed("X", _parse_numbers), help="Photos: then multiplied by this, such as 1/255."),
    click.option(
        "--channels", type=click.Choice(["rgb", "bgr", "gray"], case_sensitive=False), help="Photos: the channel order."
    ),
)
_IMAGE_KEYS = ("resize", "mean", "std", "scale", "channels")
_MODEL_KEYS = (
    "params",
    "shapes",
    "dtypes",
    "stypes",
    "input_files",
    "named_inputs",
    "cut_at",
    "match_weights",
    "plugins",
)


def load_plugins(paths: tuple[str, ...]) -> None:
    if paths:
        from mxdc.api.plugins import load_plugin

        for path in paths:
            load_plugin(path)


def _by_name(option: str, assignments: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in assignments:
        if found.get(name, value) != value:
            warn("given-twice", f"{option} is given more than once for `{name}`, and only the last is used")
        found[name] = value
    return found


def _input_paths(assignments: Iterable[tuple[str, str]]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in assignments:
        if paths.setdefault(name, path) != path:
            message = f"--input gives `{name}` two values, `{paths[name]}` and `{path}`"
            raise MxdcError("usage", message, help="run once for each, or stack them into one .npy file")
    return paths


def _input_values(files: Iterable[str], named: dict[str, str]) -> dict[str, Any]:
    """The arrays of --inputs. A later file wins over an earlier one, and --input over both."""
    values: dict[str, Any] = {}
    for file in files:
        arrays = load_arrays(file)
        if again := [name for name in arrays if name in values]:
            warn("given-twice", f"`{file}` replaces {quoted(again)} from an earlier --inputs")
        values |= arrays
    for name, path in named.items():
        if values.pop(name, None) is not None:
            warn("given-twice", f"`{path}` replaces `{name}` from --inputs")
    return values


def open_model(graph: str | None, flags: dict[str, Any]) -> Model:
    """The model that `model_flags` describe."""
    named_inputs = _input_paths(flags["named_inputs"])
    load_plugins(flags["plugins"])
    model = load(graph, flags["params"] or True)
    model = model.given(
        _input_values(flags["input_files"], named_inputs),
        shapes=_by_name("--shape", flags["shapes"]),
        dtypes=_by_name("--dtype", flags["dtypes"]),
        stypes=_by_name("--stype", flags["stypes"]),
    )
    model = as_model(model.inner.with_files(*flags["input_files"]))
    if flags["match_weights"]:
        from mxdc.api.model import match_weights

        model = match_weights(model)
    elif not model.inner.said.weights.keys() <= set(model.variable_names):
        from mxdc.model.weight_names import warn_of_other_names

        warn_of_other_names(model.inner)
    image = {key: flags[key] for key in _IMAGE_KEYS if flags.get(key)}
    if named_inputs:
        from mxdc.api.model import with_input_files
        from mxdc.formats.images import ImageOptions

        model = with_input_files(model, named_inputs, ImageOptions(**image))
    elif image:
        raise MxdcError("usage", f"--{next(iter(image))} is for a photo given with --input NAME=FILE")
    return model.cut(flags["cut_at"]) if flags["cut_at"] else model


def takes_model(function: Command) -> Command:
    """Adds GRAPH and `model_flags`; the command gets `model` in their place."""

    @wraps(function)
    def with_model(graph: str | None, **options: Any) -> int | None:
        with showing_progress("reading"):
            model = open_model(graph, {key: options.pop(key) for key in (*_MODEL_KEYS, *_IMAGE_KEYS)})
            stage("working")
            return function(model=model, **options)

    return click.argument("graph", required=False, type=FILE)(model_flags(_image_flags(with_model)))


def takes_selection(function: Command) -> Command:
    """Adds the options that choose a table's rows; the command gets `selection`."""

    @click.option(
        "--filter", "patterns", multiple=True, metavar="GLOB", help="Only nodes whose name or operator matches."
    )
    @click.option(
        "--depth",
        type=click.IntRange(1),
        metavar="N",
        help="Group nodes into blocks, by the first N parts of their names.",
    )
    @click.option("--expand", is_flag=True, help="Open subgraph operators.")
    @wraps(function)
    def with_selection(patterns: tuple[str, ...], depth: int | None, expand: bool, **options: Any) -> int | None:
        from mxdc.render.nodes import Selection

        return function(selection=Selection(patterns, depth, expand), **options)

    return with_selection


gradient_flags = option_group(
    click.option(
        "--head-grads", type=FILE, metavar="H.npz", help="One array for each output, in order. Default: ones."
    ),
    click.option("--initial-grads", type=FILE, metavar="G.npz", help="What req add adds to, by name. Default: zeros."),
)


def open_gradients(flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords for `mxdc.backward` that `gradient_flags` describe."""
    heads, initial = flags["head_grads"], flags["initial_grads"]
    return {
        "head_grads": list(load_arrays(heads).values()) if heads else None,
        "initial_grads": load_arrays(initial) if initial else None,
    }


_plan_flags = option_group(
    click.option(
        "--static-alloc/--dynamic-alloc", default=False, help="Bind buffers once, or (the default) allocate on the way."
    ),
    click.option("--static-shape", is_flag=True, help="With --static-alloc: never plan again for other shapes."),
    click.option("--predict-mode", is_flag=True, help="No dropout, and BatchNorm's moving statistics."),
    click.option(
        "--grad-req",
        multiple=True,
        type=Assignment("NAME=null|write|add", str.lower),
        help="NAME may be a glob; a later one wins. Default: write.",
    ),
    click.option(
        "--grad-stype",
        multiple=True,
        type=Assignment("NAME=STYPE", str.lower),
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
