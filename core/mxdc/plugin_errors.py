"""A failure in a user's own code, reported at its line and not as a fault of mxdc."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mxdc.diagnostics import MxdcError


@contextmanager
def users_code(what: str, file: str, *expected: type[Exception]) -> Iterator[None]:
    """Report an exception in the block at the user's own line. Those of the `expected` types pass unchanged."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (MxdcError, *expected)):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f"{file}:{lines[-1]}" if lines else file
        raise MxdcError("plugin", f"{what} failed: {type(error).__name__}: {error}", place=place) from error
