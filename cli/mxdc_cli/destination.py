"""The type of `-o`, which checks the file's name before any work starts."""

from __future__ import annotations

import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from mxdc.formats.writing import is_standard_output


class Destination(click.Path):
    """An output file in one of these formats. A name without a suffix takes the first, if it is alone or `implied`."""

    def __init__(self, *suffixes: str, implied: bool = False) -> None:
        super().__init__(readable=False)
        self.suffixes = suffixes
        self.implied = implied or len(suffixes) == 1

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        suffix = os.path.splitext(value)[1].lower()
        is_implied = not suffix and self.implied
        if suffix not in self.suffixes and not is_implied:
            self.fail(f"`{value}` names no format that this command writes; end it in {', '.join(self.suffixes)}")
        if ctx is not None and is_standard_output(value):  # what the command prints must not end up in the file
            ctx.find_root().with_resource(redirect_stdout(sys.stderr))
        return value
