"""The option groups that commands share, and the model or plan that they describe."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import click

import mxdc
from mxdc import load
from mxdc_cli.model_request import ModelRequest, Opener, open_model, open_samples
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
force_option = click.option(
    "--force", is_flag=True, help="Replace files that were edited, that mxdc did not write, or that this run reads."
)
seed_option = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed for all random values.")
load_option = click.option(
    "--load",
    "plugins",
    multiple=True,
    type=FILE,
    metavar="FILE.py",
    help="Execute this file to register operators, converters, rules or backends.",
)
_model_flags = option_group(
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
        help="A variable's shape. NAME may be a glob, and ? is an unknown size.",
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
        help="From .npy, scipy's .npz, CSV, LibSVM text, an image, a folder or glob of images, or a .rec file.",
    ),
    click.option(
        "--output", "cut_at", multiple=True, metavar="NODE", help="Cut the graph here, and make this an output."
    ),
    click.option(
        "--match-weights", is_flag=True, help="Match weights saved under other names by name, order and shape."
    ),
    load_option,
)
_reading_flags = option_group(
    click.option(
        "--resize", type=_parsed("HxW", _parse_size), help="Images: the size. Default: one that fits the network."
    ),
    click.option(
        "--mean",
        type=_parsed("R,G,B", _parse_numbers),
        help="Images: subtracted from the pixels, which run from 0 to 255.",
    ),
    click.option("--std", type=_parsed("R,G,B", _parse_numbers), help="Images: then divided by this."),
    click.option("--scale", type=_parsed("X", _parse_numbers), help="Images: then multiplied by this, such as 1/255."),
    click.option(
        "--channels", type=click.Choice(["rgb", "bgr", "gray"], case_sensitive=False), help="Images: the channel order."
    ),
    click.option("--columns", metavar="A,B,3-9", help="Tables: the columns to take, by name or by number from 1."),
    click.option("--name-column", metavar="COLUMN", help="Tables: the column that names the samples."),
    click.option("--header/--no-header", default=None, help="Tables: whether a first row of numbers is a header."),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"], case_sensitive=False),
        callback=lambda _, __, word: {"point": ".", "comma": ","}.get(word),
        help="Tables: the decimal mark, where the cells leave it open.",
    ),
)
_READING_KEYS = ("resize", "mean", "std", "scale", "channels", "columns", "name_column", "header", "decimal")


def takes_model_request(function: Command) -> Command:
    """Adds the options that describe a model; the command gets `request` in their place."""

    @wraps(function)
    def with_request(**options: Any) -> int | None:
        request = ModelRequest(*(options.pop(key) for key in ModelRequest._fields))
        return function(request=request, **options)

    return _model_flags(with_request)


def _opening(function: Command, keyword: str, open_with: Callable[..., object]) -> Command:
    @wraps(function)
    def with_opened(graph: str | None, request: ModelRequest, **options: Any) -> int | None:
        reading = {key: value for key in _READING_KEYS if (value := options.pop(key)) is not None}
        with showing_progress("reading"):
            options[keyword] = open_with(graph, request, reading)
            stage("working")
            return function(**options)

    return click.argument("graph", required=False, type=FILE)(takes_model_request(_reading_flags(with_opened)))


def takes_model(function: Command, opener: Opener = load) -> Command:
    """Adds GRAPH, and the options for a model, images and tables; the command gets `model` in their place."""
    return _opening(function, "model", partial(open_model, opener=opener))


def takes_samples(function: Command) -> Command:
    """As `takes_model`, but the command gets `inputs`, whose folders and tables are not read yet."""
    return _opening(function, "inputs", open_samples)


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


_plan_flags = option_group(
    click.option(
        "--static-alloc/--dynamic-alloc", default=None, help="Bind buffers once, or (the default) allocate on the way."
    ),
    click.option(
        "--static-shape", is_flag=True, default=None, help="With --static-alloc: never plan again for other shapes."
    ),
    click.option(
        "--train-mode/--predict-mode",
        "train",
        default=None,
        help="Predict mode has no dropout, and uses moving statistics.",
    ),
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


def takes_run_options(function: Command) -> Command:
    """Adds the flags for allocation, mode and reqs; the command gets `run_options` in their place."""

    @wraps(function)
    def with_options(**options: Any) -> int | None:
        run_options = mxdc.RunOptions(**{key: options.pop(key) for key in mxdc.RunOptions._fields if key in options})
        return function(run_options=run_options, **options)

    return _plan_flags(with_options)


build_flags = option_group(
    click.option("--release", metavar="1.8.0", help="Your MXNet. Default: 1.9.1, or 2.0.0b1 for its graphs."),
    click.option(
        "--executor",
        type=click.Choice(["gluon", "module"], case_sensitive=False),
        help="Default: the script's, or both.",
    ),
    click.option("--onednn/--no-onednn", default=None, help="Whether your build has oneDNN. Default: from 1.7 on."),
)
_mxnet_flags = option_group(
    click.option("--mxnet", "python", type=FILE, metavar="PYTHON", help="Also run the model in this Python's MXNet."),
    click.option("--context", metavar="gpu(0)", help="With --mxnet: the device. Default: cpu."),
    click.option(
        "--time-limit",
        type=click.FloatRange(0, 1e6, min_open=True),
        metavar="SECONDS",
        help="With --mxnet: for each step. Default: 600.",
    ),
)


def takes_mxnet(function: Command) -> Command:
    """Add the flags that describe the user's MXNet. The command gets `mxnet`, and the rest goes into `run_options`."""

    @wraps(function)
    def with_mxnet(python: str | None, **options: Any) -> int | None:
        settings = {key: value for key in ("context", "time_limit") if (value := options.pop(key)) is not None}
        if settings and python is None:
            raise mxdc.MxdcError("usage", "--context and --time-limit go with --mxnet PYTHON")
        return function(mxnet=None if python is None else mxdc.Interpreter(python, **settings), **options)

    return build_flags(_mxnet_flags(with_mxnet))


def read_gradients(heads: str | None, initial: str | None) -> tuple[list[Any] | None, dict[str, Any] | None]:
    """Read the files of `gradient_flags`."""
    return list(mxdc.load_params(heads).values()) if heads else None, mxdc.load_params(initial) if initial else None


run_flags = option_group(
    click.option(
        "--repeat", type=click.IntRange(1), metavar="N", help="Plan once, execute N times, and report the best time."
    ),
    click.option("--check-finite", is_flag=True, help="Trace a NaN or an infinity in a result to its cause; exit 1."),
    click.option("--threads", type=int, metavar="N", help="Default: the cores available."),
    click.option("--profile", is_flag=True, help="Show time, multiply-adds and GFLOP/s by node and by operator."),
    seed_option,
)
