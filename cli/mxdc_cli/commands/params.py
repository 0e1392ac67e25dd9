"""`mxdc params`."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

import click

from mxdc.api.infer import SCHEMA
from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.formats.files import read_bytes
from mxdc.formats.locate import locate
from mxdc.formats.stored import Stored
from mxdc.formats.values import by_name, read_arrays
from mxdc.formats.weights import SUFFIXES, write_arrays
from mxdc.render.comparison import arrays_json, arrays_lines
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, json_option
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import screen, show_json, show_lines


def _read(path: str) -> dict[str, Stored] | list[Stored]:
    """A file of arrays, or else the weights of a checkpoint."""
    try:
        return read_arrays(read_bytes(path), path)
    except MxdcError as error:
        try:
            found = locate(path).params
        except MxdcError:
            raise error from None
        if found is None or os.path.realpath(found.name) == os.path.realpath(path):
            raise
        note("params", f"weights from {found.name}")
        return read_arrays(found.read(), found.name)


@click.command("params")
@click.argument("file", type=FILE)
@click.option("-o", "out", type=Destination(*SUFFIXES), metavar="OUT", help="Convert to .params, .npz or .safetensors.")
@click.option("--filter", "patterns", multiple=True, metavar="GLOB", help="Only arrays whose name matches.")
@json_option
def command(file: str, out: str | None, patterns: tuple[str, ...], as_json: bool) -> None:
    """List the arrays in a file of weights, or convert it. Needs no graph.

    \b
    Examples:
      mxdc params model-0000.params
      mxdc params model-0000.params -o model.safetensors
    """
    with showing_progress("reading"):
        arrays = _read(file)
        if patterns:
            arrays = {
                name: stored
                for name, stored in by_name(arrays).items()
                if any(fnmatchcase(each, glob) for glob in patterns for each in (name, name.partition(":")[2]))
            }
            if not arrays:
                raise MxdcError("unknown-name", f"no array in `{file}` matches {quoted(patterns)}")
        report = arrays_json(by_name(arrays))
        if out is not None:
            write_arrays(out, arrays)
    if as_json:
        show_json({"schema": SCHEMA, **report, "written": [] if out is None else [out]})
    else:
        show_lines(arrays_lines(screen(), report) + (screen().paragraph(f"Wrote {out}") if out else []))
