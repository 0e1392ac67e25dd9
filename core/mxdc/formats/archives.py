"""Zip and tar archives, read in memory. Nothing is unpacked to disk, so a member's path cannot point anywhere."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size
from mxdc.formats.files import Bytes, as_file


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except (MxdcError, MemoryError):
        raise
    except NotImplementedError as error:
        raise MxdcError("bad-file", f"cannot unpack `{name}`: {error}", help="unpack it first") from None
    except Exception as error:  # each compression has errors of its own, and Python may be built without some
        message = f"the archive `{name}` is cut short or damaged ({str(error) or 'unexpected end'})"
        raise MxdcError("bad-file", message, help="download or copy it again") from None


def is_tar(data: Bytes, name: str) -> bool:
    import tarfile

    with _unpacking(name):
        return tarfile.is_tarfile(as_file(data))


def gunzip(data: Bytes, name: str, most: int) -> bytes:
    import gzip

    with _unpacking(name):
        unpacked = gzip.GzipFile(fileobj=as_file(data), mode="rb").read(most + 1)
    if len(unpacked) > most:
        raise MxdcError("limit", f"`{name}` unpacks to more than the limit of {byte_size(most)}")
    return unpacked


class Archive:
    """`sizes` lists the files by path. A link has the size 0, and reads as the file that it leads to."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sizes: dict[str, int] = {}
        self._total = self._count = 0

    def read(self, path: str, size: int = -1) -> Bytes:
        raise NotImplementedError

    def _admit(self, size: int) -> None:
        self._total = self._total + size
        self._count = self._count + 1
        if self._total > limits.ARCHIVE_BYTES:
            raise MxdcError(
                "limit", f"`{self.name}` unpacks to more than the limit of {byte_size(limits.ARCHIVE_BYTES)}"
            )
        if self._count > limits.ARCHIVE_MEMBERS:
            raise MxdcError("limit", f"`{self.name}` has more members than the limit of {limits.ARCHIVE_MEMBERS:,}")


class ZipArchive(Archive):
    def __init__(self, data: Bytes, name: str) -> None:
        super().__init__(name)
        with _unpacking(name):
            self._zip = zipfile.ZipFile(as_file(data))
        for member in self._zip.infolist():
            self._admit(member.file_size)
            if member.filename and not member.is_dir():
                self.sizes[member.filename] = member.file_size

    def read(self, path: str, size: int = -1) -> Bytes:
        expected = self.sizes[path] if size < 0 else min(size, self.sizes[path])
        with _unpacking(self.name), self._zip.open(path) as member:
            data = member.read(size)
            if len(data) != expected:
                raise EOFError(f"`{path}` is shorter than it declares")
            return data


class TarArchive(Archive):
    def __init__(self, data: Bytes, name: str) -> None:
        import tarfile

        super().__init__(name)
        self._members = {}
        with _unpacking(name):
            self._tar = tarfile.open(fileobj=as_file(data))  # noqa: SIM115  (it holds no handle of its own)
            for member in self._tar:
                self._admit(member.size)
                if member.isfile() or member.islnk() or member.issym():
                    path = member.name.removeprefix("./")
                    self._members[path] = member
                    self.sizes[path] = member.size

    def read(self, path: str, size: int = -1) -> Bytes:
        member = self._members[path]
        with _unpacking(self.name):
            try:
                file = self._tar.extractfile(member)
            except KeyError:
                file = None
            if file is None:
                message = f"`{path}` in `{self.name}` is a link to `{member.linkname}`, which is no file in the archive"
                raise MxdcError("bad-file", message, help="pack it again with `tar --dereference`")
            return file.read(size)
