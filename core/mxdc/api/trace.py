"""Running an MXNet script, and keeping its model."""

from __future__ import annotations

import ast
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from mxdc.diagnostics import MxdcError, did_you_mean, note, quoted, warn
from mxdc.formats.files import PathLike, read_bytes
from mxdc.model.model import Model, as_model
from mxdc.render.trace import TracedModel, TraceReport

if TYPE_CHECKING:
    from mxdc.frontend.engine.catalogue import Sighting


class ScriptError(MxdcError):
    """The traced script failed. `traceback` is its own, without mxdc's frames."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__("script-failed", message)
        self.traceback = traceback


def trace(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    select: str | None = None,
    first_call: bool = False,
    api: Literal[1, 2] | None = None,
) -> Model | None:
    """Execute `script` as `__main__` on the stand-in for MXNet, and return its last model, or the one named `select`.

    `first_call` stops the script after the first forward pass. None, with a note, if there is no model to return.
    """
    return report_trace(script, args, select=select, first_call=first_call, api=api).model


def report_trace(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    select: str | None = None,
    first_call: bool = False,
    api: Literal[1, 2] | None = None,
) -> TraceReport:
    """Trace as `trace` does, and also list the script's other models."""
    from mxdc.frontend.engine.catalogue import Catalogue, FirstCallDone
    from mxdc.frontend.engine.session import fresh_session
    from mxdc.frontend.tracing.opened_files import watching_files
    from mxdc.frontend.tracing.script import as_main, own_traceback, wants_numpy_api

    path = os.fspath(script)
    source = bytes(read_bytes(path))
    try:
        tree = ast.parse(source, path)
    except (SyntaxError, ValueError) as error:
        raise ScriptError(
            f"`{path}` is not a Python script that can run", own_traceback(error.with_traceback(None))
        ) from None

    def is_wanted(sighting: Sighting) -> bool:
        return sighting.name == select if select else not sighting.minor

    if api is None and wants_numpy_api(tree):
        api = 2
    catalogue = Catalogue(is_wanted if first_call else None, select)
    with fresh_session(api, catalogue), as_main(path, args) as namespace, watching_files() as opened:
        try:
            exec(compile(tree, os.path.abspath(path), "exec", dont_inherit=True), namespace)
        except FirstCallDone:
            note("first-call", "the script was stopped after its first forward pass")
        except SystemExit as ending:
            if ending.code not in (0, None):
                how = f"status {ending.code}" if isinstance(ending.code, int) else f"the message: {ending.code}"
                raise ScriptError(f"`{path}` exited with {how}") from None
        except Exception as error:
            raise ScriptError(f"`{path}` failed with {type(error).__name__}", own_traceback(error)) from error
        sightings = catalogue.sightings()
        chosen = _choose(sightings, select)
        model = None if chosen is None else _model(chosen)
    if model is not None:
        model = as_model(model.inner.with_files(path, *opened))
    return TraceReport(model, [TracedModel(each.name, each.kind, each.place, each is chosen) for each in sightings])


def _choose(sightings: Sequence[Sighting], select: str | None) -> Sighting | None:
    if select is not None:
        names = [each.name for each in sightings]
        if select not in names:
            seen = f"its models are {quoted(names, 20)}" if names else "it has no model at all"
            raise MxdcError(
                "unknown-name", f"the script has no model `{select}`", notes=[seen], help=did_you_mean(select, names)
            )
        return sightings[names.index(select)]
    if not sightings:
        note(
            "no-model",
            "the script recorded no graph: it called no block on arrays, bound no symbol and exported no recording",
            help="decorate a function of arrays with `@mx.hybridize` to get its graph",
        )
        return None
    last = ([each for each in sightings if not each.minor] or sightings)[-1]
    if last.part_of is not None:
        warn(
            "part-of-a-model",
            f"the model is `{last.name}`, which the script called last, but that is only a part of a `{last.part_of}`",
            place=last.place,
            help="call the whole block last, as `net(x)`, or choose with --select",
        )
    return last


def _model(sighting: Sighting) -> Model | None:
    from mxdc.frontend.engine.catalogue import NoGraph
    from mxdc.frontend.engine.errors import MXNetError

    try:
        graph, weights = sighting.build()
    except (NoGraph, MXNetError) as reason:
        note("no-model", f"`{sighting.name}` ({sighting.place}) cannot be traced: {reason}")
        return None
    return Model(graph, weights, "the script")


def install_mxnet(api: Literal[1, 2] = 1) -> None:
    """Make `import mxnet` give the stand-in for the rest of the process, as MXNet 1.x or 2.0. Nothing is traced."""
    if api not in (1, 2):
        raise MxdcError("usage", f"api must be 1 or 2, but is {api!r}")
    from mxdc.frontend.tracing.importing import install

    install(api)
