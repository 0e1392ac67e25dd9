"""Zip and tar archives, read in memory. Nothing is unpacked to disk, so a member's path cannot point anywhere."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size
from mxdc.formats.files import Bytes


class _Reader(io.RawIOBase):
    """A file over bytes that are mapped or in memory, without a copy."""

    def __init__(self, data: Bytes) -> None:
        self.data, self.offset = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        target = offset + (0, self.offset, len(self.data))[whence]
        if target < 0:
            raise OSError("an offset lies before the start of the file")
        self.offset = target
        return target

    def read(self, size: int = -1) -> bytes:
        chunk = self.data[self.offset : None if size < 0 else self.offset + size]
        self.offset += len(chunk)
        return chunk

    def readinto(self, buffer: Any) -> int:
        chunk = self.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


class Archive:
    """`sizes` lists the files by path."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sizes: dict[str, int] = {}
        self._total = self._count = 0

    def read(self, path: str, size: int = -1) -> Bytes:
        raise NotImplementedError

    def _admit(self, size: int) -> None:
        self._total, self._count = self._total + size, self._count + 1
        if self._total > limits.ARCHIVE_BYTES:
            raise MxdcError(
                "limit", f"`{self.name}` unpacks to more than the limit of {byte_size(limits.ARCHIVE_BYTES)}"
            )
        if self._count > limits.ARCHIVE_MEMBERS:
            raise MxdcError("limit", f"`{self.name}` has more members than the limit of {limits.ARCHIVE_MEMBERS:,}")

    @contextmanager
    def _reading(self, *errors: type[Exception]) -> Iterator[None]:
        from lzma import LZMAError

        errors += (EOFError, LZMAError, OSError, OverflowError, RuntimeError, ValueError, zlib.error)
        try:
            yield
        except errors as error:
            message = f"the archive `{self.name}` is cut short or damaged ({error or 'unexpected end'})"
            raise MxdcError("bad-file", message, help="download or copy it again") from None


class ZipArchive(Archive):
    def __init__(self, data: Bytes, name: str) -> None:
        super().__init__(name)
        with self._reading(zipfile.BadZipFile):
            self._zip = zipfile.ZipFile(_Reader(data))
        for member in self._zip.infolist():
            self._admit(member.file_size)
            if member.filename and not member.is_dir():
                self.sizes[member.filename] = member.file_size

    def read(self, path: str, size: int = -1) -> Bytes:
        expected = self.sizes[path] if size < 0 else min(size, self.sizes[path])
        with self._reading(zipfile.BadZipFile), self._zip.open(path) as member:
            data = member.read(size)
            if len(data) != expected:
                raise EOFError(f"`{path}` is shorter than it declares")
            return data


class TarArchive(Archive):
    def __init__(self, data: Bytes, name: str) -> None:
        import tarfile

        super().__init__(name)
        self._members = {}
        with self._reading(tarfile.TarError):
            self._tar = tarfile.open(fileobj=_Reader(data))  # noqa: SIM115  (it reads from memory, and holds no handle)
            for member in self._tar:
                self._admit(member.size)
                if member.isfile():
                    path = member.name.removeprefix("./")
                    self._members[path], self.sizes[path] = member, member.size

    def read(self, path: str, size: int = -1) -> Bytes:
        import tarfile

        with self._reading(tarfile.TarError):
            member = self._tar.extractfile(self._members[path])
            assert member is not None
            return member.read(size)
