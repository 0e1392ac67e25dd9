"""Running an MXNet script, and keeping its model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from mxdc.diagnostics import MxdcError, did_you_mean, note, quoted, warn
from mxdc.formats.files import PathLike
from mxdc.model.model import Model, as_model
from mxdc.render.trace import TracedModel, TraceReport

if TYPE_CHECKING:
    from mxdc.frontend.engine.catalogue import Sighting


class ScriptError(MxdcError):
    """The traced script failed. `traceback` is its own, without mxdc's frames."""

    def __init__(self, message: str, traceback: str = "", help: str | None = None) -> None:
        super().__init__("script-failed", message, help=help)
        self.traceback = traceback


def trace(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    select: str | None = None,
    first_call: bool = False,
    api: Literal[1, 2] | None = None,
    as_module: bool = False,
) -> Model | None:
    """Execute `script` as `__main__` on the stand-in for MXNet, and return its last model, or the one named `select`.

    It may be a notebook, or with `as_module` the name of a module, as `python -m` takes it.
    `first_call` stops the script after the first forward pass. None, with a note, if there is no model to return.
    """
    return report_trace(script, args, select=select, first_call=first_call, api=api, as_module=as_module).model


def report_trace(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    select: str | None = None,
    first_call: bool = False,
    api: Literal[1, 2] | None = None,
    as_module: bool = False,
) -> TraceReport:
    """Trace as `trace` does, and also list the script's other models."""
    from mxdc.frontend.engine.catalogue import Catalogue, FirstCallDone
    from mxdc.frontend.engine.session import fresh_session
    from mxdc.frontend.tracing.old_names import advice_for
    from mxdc.frontend.tracing.opened_files import watching_files
    from mxdc.frontend.tracing.script import Program, as_main, own_traceback

    path = os.fspath(script)
    try:
        program = Program(path, as_module)
    except SyntaxError as error:
        shown = own_traceback(error.with_traceback(None))
        raise ScriptError(f"`{path}` is not a Python script that can run", shown) from None

    def is_wanted(sighting: Sighting) -> bool:
        return sighting.name == select if select else not sighting.minor

    if api is None and program.wants_numpy_api():
        api = 2
    catalogue = Catalogue(is_wanted if first_call else None, select)
    with fresh_session(api, catalogue), as_main(program, args) as namespace, watching_files() as opened:
        try:
            program.run(namespace)
        except FirstCallDone:
            note("first-call", "the script was stopped after its first forward pass")
        except SystemExit as ending:
            if ending.code not in (0, None):
                how = f"status {ending.code}" if isinstance(ending.code, int) else f"the message: {ending.code}"
                raise ScriptError(f"`{path}` exited with {how}") from None
        except Exception as error:
            message = f"`{path}` failed with {type(error).__name__}"
            raise ScriptError(message, own_traceback(error), advice_for(error)) from error
        sightings = catalogue.sightings()
        chosen = _choose(sightings, select)
        model = None if chosen is None else _model(chosen)
    if model is not None:
        _note_custom_operators(model)
        model = as_model(model.inner.with_files(path, *opened))
    return TraceReport(model, [TracedModel(each.name, each.kind, each.place, each is chosen) for each in sightings])


def _note_custom_operators(model: Model) -> None:
    from mxdc.frontend.mxnet.operator import defining_files

    if files := defining_files(model.graph):
        message = f"the code of the model's CustomOps is not in the graph, but in {quoted(files)}"
        note("custom-operator", message, help="other commands need it: pass each file with --load, which executes it")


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
