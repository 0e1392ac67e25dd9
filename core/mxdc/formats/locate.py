"""From what a user types (a file, a prefix, a folder, an archive, or nothing) to a graph and its weights."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size, did_you_mean, quoted
from mxdc.formats import sniff
from mxdc.formats.files import Bytes, no_such_file, read_bytes

if TYPE_CHECKING:
    from mxdc.formats.archives import Archive

_SYMBOL = "-symbol.json"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


class File(NamedTuple):
    name: str
    read: Callable[[], Bytes]


class Checkpoint(NamedTuple):
    graph: File
    params: File | None = None
    signature: File | None = None  # the input shapes that a model server was given


def on_disk(path: str) -> File:
    return File(path, lambda: read_bytes(path))


def locate(path: str | None) -> Checkpoint:
    if path == "-":
        data = sys.stdin.buffer.read(limits.GRAPH_BYTES + 1)
        return _opened(data, "standard input") or Checkpoint(File("standard input", lambda: data))
    if path is None or os.path.isdir(path):
        folder = path or ""
        where = f"the folder `{path}`" if path else "the current folder"
        path = os.path.join(folder, _only_graph(_listing(folder), where, partial(os.path.join, folder)))
    elif not os.path.exists(path):
        archive, _, member = path.rpartition(":")
        if os.path.isfile(archive) and (archived := _opened(read_bytes(archive), archive, member)):
            return archived
        completed = [each for each in (path + _SYMBOL, path + ".json") if os.path.isfile(each)]
        if not completed:
            raise no_such_file(path)
        path = completed[0]
    data = read_bytes(path)
    if archived := _opened(data, path):
        return archived
    folder, name = os.path.split(path)
    params, signature = _companions(name, _listing(folder))
    beside = [None if each is None else on_disk(os.path.join(folder, each)) for each in (params, signature)]
    return Checkpoint(File(path, lambda: data), *beside)


def _listing(folder: str) -> list[str]:
    try:
        return sorted(entry.name for entry in os.scandir(folder or ".") if entry.is_file())
    except OSError:
        return []


def _is_signature(name: str) -> bool:
    return name.endswith("-shapes.json") or posixpath.basename(name) == "signature.json"


def _only_graph(names: Sequence[str], where: str, typed: Callable[[str], str]) -> str:
    if "graph.json" in names:
        return "graph.json"
    symbols = [name for name in names if name.endswith(_SYMBOL) or posixpath.basename(name) == "symbol.json"]
    others = [name for name in names if name.endswith(".json") and not _is_signature(name)]
    with_weights = [name for name in others if name.removesuffix(".json") + ".params" in names]
    candidates = symbols or with_weights
    if len(candidates) == 1:
        return candidates[0]
    shown = list(map(typed, candidates or others))
    if candidates:
        raise MxdcError(
            "which-graph", f"{where} holds several graphs: {quoted(shown, 20)}", help="name the one you mean"
        )
    raise MxdcError(
        "no-graph",
        f"{where} holds no `graph.json` and no `*{_SYMBOL}`",
        notes=[f"it has {quoted(shown)}"] if shown else (),
        help="name a graph file, or make one with `mxdc trace SCRIPT.py`",
    )


def _companions(graph: str, names: Sequence[str]) -> tuple[str | None, str | None]:
    """Among `names`, the weights and the input signature that belong to `graph`."""
    stem = graph.removesuffix(".json")
    prefix = stem.removesuffix("-symbol")
    epochs = {
        int(found[1]): name
        for name in names
        if (found := re.fullmatch(re.escape(prefix) + r"-(\d{1,9})\.params", name))
    }
    plain = next((each + ".params" for each in (stem, prefix) if each + ".params" in names), None)
    latest = epochs[max(epochs)] if epochs else None
    params = (latest or plain) if graph.endswith(_SYMBOL) else (plain or latest)
    signatures = (prefix + "-shapes.json", posixpath.join(posixpath.dirname(graph), "signature.json"))
    return params, next((name for name in signatures if name in names), None)


def _opened(data: Bytes, name: str, graph: str | None = None) -> Checkpoint | None:
    """The checkpoint inside `data`, if that is an archive. `graph` picks a member."""
    is_zip = data[:4] in sniff.ZIP_MAGICS
    if not (is_zip or bytes(data[:6]).startswith(_COMPRESSED) or data[257:262] == b"ustar"):
        return None
    from mxdc.formats.archives import TarArchive, ZipArchive

    archive: Archive = ZipArchive(data, name) if is_zip else TarArchive(data, name)
    # macOS adds a "._" twin of each file to the archives it makes.
    names = sorted(path for path in archive.sizes if not posixpath.basename(path).startswith("._"))
    if names and all(path.endswith(".npy") for path in names):
        raise sniff.weights_in_place_of_graph(name)
    if graph is None:
        graph = _only_graph(names, f"the archive `{name}`", lambda member: f"{name}:{member}")
    elif graph not in names:
        raise MxdcError("bad-path", f"the archive `{name}` has no `{graph}`", help=did_you_mean(graph, names))
    params, signature = _companions(graph, names)
    all_params = [path for path in names if path.endswith(".params")]
    params = params or (all_params[0] if len(all_params) == 1 else None)
    signature = signature or next(filter(_is_signature, names), None)
    for path in filter(None, (graph, signature)):
        if archive.sizes[path] > limits.GRAPH_BYTES:
            raise MxdcError(
                "limit", f"`{path}` in `{name}` is larger than the limit of {byte_size(limits.GRAPH_BYTES)}"
            )

    def member(path: str) -> File:
        return File(f"{name}:{path}", lambda: archive.read(path))

    return Checkpoint(member(graph), *(None if path is None else member(path) for path in (params, signature)))
