"""Reading the bytes of files."""

from __future__ import annotations

import io
import os
import stat
from contextlib import suppress
from typing import Any, BinaryIO, TypeAlias, cast

from mxdc.diagnostics import MxdcError, did_you_mean

PathLike: TypeAlias = "str | os.PathLike[str]"
Bytes: TypeAlias = "bytes | FileBytes"

_READ_AT_ONCE = 1 << 20


class FileBytes(io.RawIOBase):
    """A large file's bytes as they were when it was opened, read as they are sliced.

    It holds the file open, so renaming, replacing or deleting it does no harm. Once the file is written to in place,
    reading is refused. A memory map would show the new bytes, or end the process if the file got shorter.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._opened = os.fstat(descriptor)
        self._position = 0  # our own, since forked processes share the descriptor's

    def __len__(self) -> int:
        return self._opened.st_size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        buffer = bytearray(max(stop - start, 0))
        self.fill(buffer, start)
        return bytes(buffer)

    def __bytes__(self) -> bytes:
        return self[:]

    def fill(self, buffer: Any, offset: int) -> int:
        """Read from `offset` until the buffer is full or the file ends, and return the number of bytes."""
        view = memoryview(buffer)
        done = 0
        try:
            while done < len(view):
                count = os.preadv(self._descriptor, [view[done : done + (1 << 30)]], offset + done)
                if not count:
                    break
                done += count
            now = os.fstat(self._descriptor)
        except OSError as error:
            raise MxdcError("bad-path", f"cannot read `{self._name}`: {reason_of(error)}") from None
        if (now.st_size, now.st_mtime_ns) != (self._opened.st_size, self._opened.st_mtime_ns):
            message = f"`{self._name}` has been written to since it was loaded, before all of its values were read"
            raise MxdcError("file-changed", message, help="load it again")
        return done

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self))[whence]
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = self.fill(buffer, self._position)
        self._position += count
        return count

    def close(self) -> None:
        if not self.closed:
            super().close()
            os.close(self._descriptor)


def as_file(data: Bytes) -> BinaryIO:
    """Wrap the bytes for a library that wants a file object. The caller does not close it."""
    if isinstance(data, FileBytes):
        data.seek(0)
        return cast(BinaryIO, data)
    return io.BytesIO(data)


def expanded(path: PathLike) -> str:
    """Expand `~`, which a shell leaves to the program in `NAME=~/FILE` and `--option=~/FILE`."""
    name = os.fspath(path)
    return name if os.path.lexists(name) else os.path.expanduser(name)


def read_bytes(path: PathLike) -> Bytes:
    """The file's contents, which never change. Of a large file, only what is used is read."""
    name = expanded(path)
    if os.path.isdir(name):
        raise MxdcError("bad-path", f"`{name}` is a folder, not a file")
    try:
        with open(name, "rb") as file:
            status = os.fstat(file.fileno())
            # Windows has no `preadv`, and could not replace a file that is held open.
            if stat.S_ISREG(status.st_mode) and status.st_size > _READ_AT_ONCE and hasattr(os, "preadv"):
                return FileBytes(os.dup(file.fileno()), name)
            return file.read()
    except FileNotFoundError:
        raise no_such_file(name) from None
    except (OSError, ValueError) as error:
        raise MxdcError("bad-path", f"cannot read `{name}`: {reason_of(error)}") from None


def no_such_file(name: str) -> MxdcError:
    folder = os.path.dirname(name)
    siblings = []
    with suppress(OSError, ValueError):
        siblings = [os.path.join(folder, each) for each in os.listdir(folder or ".")[:2000]]
    return MxdcError("bad-path", f"no such file: `{name}`", help=did_you_mean(name, siblings))


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
