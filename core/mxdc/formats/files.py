"""Reading and writing bytes: mapped reads, and writes that happen whole or not at all."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import BinaryIO, TypeAlias

from mxdc.diagnostics import MxdcError, did_you_mean

PathLike: TypeAlias = "str | os.PathLike[str]"
Bytes: TypeAlias = "bytes | mmap.mmap"
Writer: TypeAlias = Callable[[BinaryIO], object]


def read_bytes(path: PathLike) -> Bytes:
    """The file's contents, mapped where the system allows, so that only what is used is read."""
    name = os.fspath(path)
    if os.path.isdir(name):
        raise MxdcError("bad-path", f"`{name}` is a folder, not a file")
    try:
        with open(name, "rb") as file:
            # Windows cannot replace a file that is mapped, and pipes and empty files cannot be mapped at all.
            if os.name != "nt":
                with suppress(OSError, ValueError):
                    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return file.read()
    except FileNotFoundError:
        raise no_such_file(name) from None
    except (OSError, ValueError) as error:
        raise MxdcError("bad-path", f"cannot read `{name}`: {_reason(error)}") from None


def no_such_file(name: str) -> MxdcError:
    folder, siblings = os.path.dirname(name), []
    with suppress(OSError, ValueError):
        siblings = [os.path.join(folder, each) for each in os.listdir(folder or ".")[:2000]]
    return MxdcError("bad-path", f"no such file: `{name}`", help=did_you_mean(name, siblings))


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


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
        raise MxdcError("cannot-write", f"cannot write `{name}`: {_reason(error)}") from None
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
