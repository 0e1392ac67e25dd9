"""Writing files atomically."""

from __future__ import annotations

import io
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike, reason_of

Writer: TypeAlias = Callable[[BinaryIO], object]

_STANDARD_OUTPUT = 1
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def is_standard_output(name: str) -> bool:
    try:
        return os.path.samestat(os.stat(name), os.fstat(_STANDARD_OUTPUT)) and not os.path.samefile(name, os.devnull)
    except (OSError, ValueError):
        return False


def is_stream(name: str) -> bool:
    """Tell whether this is a device or a pipe, which is written into and never replaced."""
    return is_standard_output(name) or (os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)))


class _Stream(io.BufferedWriter):
    """It hides its position. That of /dev/null is always 0, which would mislead the writer of a zip file."""

    def tell(self) -> int:
        raise io.UnsupportedOperation("a stream has no position")


def _open_stream(name: str) -> BinaryIO:
    if is_standard_output(name):  # opening it anew would empty a file that the shell appends to
        return _Stream(io.FileIO(_STANDARD_OUTPUT, "w", closefd=False))
    return _Stream(io.FileIO(name, "w"))


@contextmanager
def _cleanup_on_signal() -> Iterator[None]:
    """Delay a fatal signal until the body has cleaned up."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    watched = []
    with suppress(ValueError):  # only the main thread may handle signals
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, unwind)
                watched.append(number)
    try:
        yield
    finally:
        for number in watched:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def write_file(path: PathLike, content: bytes | Writer) -> None:
    write_files({os.fspath(path): content})


@_cleanup_on_signal()
def write_files(contents: Mapping[str, bytes | Writer]) -> None:
    """Replace all of these files or, on any failure or interrupt, none."""
    staged: dict[str, str] = {}
    name = ""
    try:
        for name, content in contents.items():
            if os.path.isdir(name):
                raise MxdcError("bad-path", f"cannot write `{name}`: it is a folder")
            if is_stream(name):
                if len(contents) > 1:
                    message = f"cannot write `{name}`: this takes {len(contents)} files, side by side in a folder"
                    raise MxdcError("cannot-write", message)
                with _open_stream(name) as file:
                    _fill(file, content)
                continue
            target = os.path.realpath(name)
            staged[target] = _beside(target, "new")
            with open(staged[target], "wb") as file:
                _fill(file, content)
            if os.path.isfile(target):
                os.chmod(staged[target], os.stat(target).st_mode)
        _swap_in(staged)
    except OSError as error:
        raise MxdcError("cannot-write", f"cannot write `{name}`: {reason_of(error)}") from None
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                os.unlink(temporary)


def _fill(file: BinaryIO, content: bytes | Writer) -> None:
    if isinstance(content, bytes):
        file.write(content)
    else:
        content(file)


def _beside(target: str, kind: str) -> str:
    return os.path.join(os.path.dirname(target), f".mxdc-{os.urandom(6).hex()}.{kind}")


def _swap_in(staged: Mapping[str, str]) -> None:
    """Move the new files into place. With several, the old ones are set aside so that a failure can restore them."""
    backups = {target: _beside(target, "old") for target in staged if len(staged) > 1 and os.path.exists(target)}
    try:
        for target, temporary in staged.items():
            if target in backups:
                os.replace(target, backups[target])
            os.replace(temporary, target)
    except BaseException:
        if len(staged) > 1:
            for target, temporary in staged.items():
                if target in backups and os.path.exists(backups[target]):
                    os.replace(backups[target], target)
                elif target not in backups and not os.path.exists(temporary):
                    os.unlink(target)
        raise
    for backup in backups.values():
        os.unlink(backup)
