"""Zip and tar archives, read in memory. Nothing is unpacked to disk, so a member's path cannot point anywhere."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size
from mxdc.formats import sniff
from mxdc.formats.files import Bytes, as_file

_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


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


def _is_tar(data: Bytes, name: str) -> bool:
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

    @property
    def holds_only_npy(self) -> bool:
        """Such a zip is a file of arrays, as numpy and Gluon 2 write it."""
        paths = [path for path in self.sizes if not path.startswith("__MACOSX/")]
        return bool(paths) and all(path.endswith(".npy") for path in paths)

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


def open_archive(data: Bytes, name: str) -> Archive | None:
    if sniff.is_zip(data):
        return ZipArchive(data, name)
    return TarArchive(data, name) if _is_tar(data, name) else None


class NestedArchive(Archive):
    """An archive in which each archive among its members appears as a folder. The limits hold for all together."""

    def __init__(self, outer: Archive) -> None:
        super().__init__(outer.name)
        self._places: dict[str, tuple[Archive, str]] = {}
        for path, size in outer.sizes.items():
            self._admit(size)
            inner = None
            if size and (sniff.is_zip(outer.read(path, 4)) or path.lower().endswith(_TAR_SUFFIXES)):
                inner = open_archive(outer.read(path), f"{outer.name}:{path}")
            if inner is None or inner.holds_only_npy:
                self._places[path] = outer, path
                continue
            for member, member_size in inner.sizes.items():
                self._admit(member_size)
                self._places[f"{path}/{member}"] = inner, member
        self.sizes = {path: archive.sizes[member] for path, (archive, member) in self._places.items()}

    def read(self, path: str, size: int = -1) -> Bytes:
        archive, member = self._places[path]
        return archive.read(member, size)
