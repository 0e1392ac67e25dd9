"""Writing files, whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import BinaryIO, TypeAlias

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike, reason_of

Writer: TypeAlias = Callable[[BinaryIO], object]


def write_file(path: PathLike, content: bytes | Writer) -> None:
    write_files({os.fspath(path): content})


def write_files(contents: Mapping[str, bytes | Writer]) -> None:
    """Replace all of these files or, on any failure or interrupt, none."""
    staged: dict[str, str] = {}
    name = ""
    try:
        for name, content in contents.items():
            if os.path.isdir(name):
                raise MxdcError("bad-path", f"cannot write `{name}`: it is a folder")
            is_device = os.path.exists(name) and not os.path.isfile(name)  # /dev/null or a pipe: never replace it
            target = os.path.realpath(name)
            if not is_device:
                staged[target] = _beside(target, "new")
            with open(name if is_device else staged[target], "wb") as file:
                file.write(content) if isinstance(content, bytes) else content(file)
            if os.path.isfile(target):
                os.chmod(staged[target], os.stat(target).st_mode)
        _swap_in(staged)
    except OSError as error:
        raise MxdcError("cannot-write", f"cannot write `{name}`: {reason_of(error)}") from None
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                os.unlink(temporary)


def _beside(target: str, kind: str) -> str:
    return os.path.join(os.path.dirname(target), f".mxdc-{os.urandom(6).hex()}.{kind}")


def _swap_in(staged: Mapping[str, str]) -> None:
    """Of several files, the old ones are set aside first, so that a failure halfway can put them back."""
    backups = {target: _beside(target, "old") for target in staged if len(staged) > 1 and os.path.exists(target)}
    try:
        for target, temporary in staged.items():
            if target in backups:
                os.replace(target, backups[target])
            os.replace(temporary, target)
    except BaseException:
        for target, temporary in staged.items() if len(staged) > 1 else ():
            if target in backups and os.path.exists(backups[target]):
                os.replace(backups[target], target)
            elif target not in backups and not os.path.exists(temporary):
                os.unlink(target)
        raise
    for backup in backups.values():
        os.unlink(backup)
