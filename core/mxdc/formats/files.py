"""Reading the bytes of files."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from typing import TypeAlias

from mxdc.diagnostics import MxdcError, did_you_mean

PathLike: TypeAlias = "str | os.PathLike[str]"
Bytes: TypeAlias = "bytes | mmap.mmap"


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
        raise MxdcError("bad-path", f"cannot read `{name}`: {reason_of(error)}") from None


def no_such_file(name: str) -> MxdcError:
    folder, siblings = os.path.dirname(name), []
    with suppress(OSError, ValueError):
        siblings = [os.path.join(folder, each) for each in os.listdir(folder or ".")[:2000]]
    return MxdcError("bad-path", f"no such file: `{name}`", help=did_you_mean(name, siblings))


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
