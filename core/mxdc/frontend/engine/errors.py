"""The exceptions that scripts catch, under MXNet's names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mxdc.arrays import Spec
from mxdc.diagnostics import MxdcError
from mxdc.ops.base.scope import BadIndex, BadValue, OpError


class MXNetError(RuntimeError):
    """`help` says what to write instead."""

    __module__ = "mxnet.base"

    def __init__(self, message: str = "", help: str | None = None) -> None:
        super().__init__(f"{message}\n   = help: {help}" if help else message)


class DeferredInitializationError(MXNetError):
    """A parameter's value was asked for before its shape was known."""

    __module__ = "mxnet.gluon.parameter"


class NotImplementedForSymbol(MXNetError):
    __module__ = "mxnet.base"


class MXNetIndexError(MXNetError, IndexError):
    __module__ = "mxnet.error"


class MXNetValueError(MXNetError, ValueError):
    __module__ = "mxnet.error"


def _class_for(error: BaseException) -> type[MXNetError]:
    """MXNet raises Python's own class for a bad index or value. Ours can be caught as either."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OpError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, BadIndex):
        return MXNetIndexError
    return MXNetValueError if isinstance(cause, BadValue) else MXNetError


def as_mxnet_error(error: MxdcError | OpError, subject: str = "") -> MXNetError:
    if isinstance(error, OpError):
        return _class_for(error)(f"{subject}: {error}" if subject else str(error), error.help)
    diagnostic = error.diagnostic
    place = None if (diagnostic.place or "").startswith("node ") else diagnostic.place
    advice = None if " --" in f" {diagnostic.help}" else diagnostic.help  # a script has no command line options
    return _class_for(error)(str(diagnostic._replace(place=place, help=advice)).partition(": ")[2])


def operator_error(error: MxdcError | OpError, operator: str, inputs: Iterable[Spec]) -> MXNetError:
    """Build the error for one operator on arrays, where there is no graph to point into."""
    if isinstance(error, OpError) or not error.diagnostic.notes:
        return as_mxnet_error(error, operator)
    reason = error.diagnostic.notes[0].removeprefix(f"`{operator}` ({operator}): ")
    given = ", ".join(f"{spec.shape} {spec.dtype}" for spec in inputs) or "none"
    return _class_for(error)(f"Error in operator {operator}: {reason}\n   | its inputs: {given}")


@contextmanager
def mxnet_errors(subject: str = "") -> Iterator[None]:
    try:
        yield
    except (MxdcError, OpError) as error:
        raise as_mxnet_error(error, subject) from None


def unsupported(feature: str) -> NotImplementedError:
    return NotImplementedError(f"mxdc's stand-in for MXNet has no {feature}")
