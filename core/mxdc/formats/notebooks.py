"""The Python in a script or in a Jupyter notebook."""

from __future__ import annotations

import ast
import json
import re
import warnings
from typing import NamedTuple

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import read_bytes
from mxdc.formats.json_text import decode_text

_TIMING = r"%(?:time|timeit|capture)\b"  # these magics only wrap the Python that follows them
_TIMED_LINE = re.compile(rf"(\s*){_TIMING}(?:\s+-\w\s*\d*)*\s*(.*)")
_NOT_PYTHON = re.compile(r"(\s*)(?:[%!?].*|[\w, ]+=\s*[%!].*|[\w.]+\?\??\s*)")


class Source(NamedTuple):
    """A script, or one cell of a notebook."""

    name: str  # as a traceback shows it
    tree: ast.Module
    text: str = ""  # of a cell, since no file has it
    skipped: tuple[str, ...] = ()  # IPython's own lines, such as `%cd data` or `!pip install`


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def _parse(text: str | bytes, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of old escapes in strings, which are no concern of ours
            return ast.parse(text, name)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it is nested too deeply", (name, 1, 1, "")) from None


def parse_cell(text: str, name: str) -> Source:
    """A line counts as IPython's only where Python cannot parse it, since `%` may also continue an expression."""
    lines = text.split("\n")
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    if re.match(f"%{_TIMING}", lines[first]):
        lines[first] = ""
    elif lines[first].startswith("%%"):
        return Source(name, _parse("", name), text, (lines[first],))
    skipped: list[str] = []
    while True:
        try:
            return Source(name, _parse("\n".join(lines), name), text, tuple(skipped))
        except SyntaxError as error:
            number = min(error.lineno or 1, len(lines)) - 1
            if found := _TIMED_LINE.fullmatch(lines[number]):
                lines[number] = found[1] + found[2]
            elif found := _NOT_PYTHON.fullmatch(lines[number]):
                skipped.append(lines[number].strip())
                while lines[number].endswith("\\") and number + 1 < len(lines):
                    lines[number] = ""
                    number += 1
                lines[number] = found[1] + "pass"
            else:
                raise


def notebook_cells(path: str) -> dict[str, str]:
    """The text of each code cell, by a name such as `train.ipynb#3`. Cells of all kinds are counted, from 1."""
    try:
        notebook = json.loads(decode_text(read_bytes(path), path))
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        if not language.lower().startswith("python"):
            raise MxdcError("bad-file", f"`{path}` is a notebook in {language}, not in Python")
        return {
            f"{path}#{number}": "".join(cell["source"]).replace("\r\n", "\n")
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MxdcError("bad-file", f"`{path}` is not a Jupyter notebook of format 4") from None


def parse_script(path: str) -> Source:
    return Source(path, _parse(bytes(read_bytes(path)), path))
