"""From what a user types (a file, a prefix, a folder, an archive, or nothing) to a graph and its weights."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size, did_you_mean, quoted
from mxdc.formats import sniff
from mxdc.formats.files import Bytes, expanded, no_such_file, read_bytes

_SYMBOL = "-symbol.json"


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
    path = path and expanded(path)
    if path is None or os.path.isdir(path):
        folder = path or ""
        where = f"the folder `{path}`" if path else "the current folder"
        path = os.path.join(folder, _only_graph(_listing(folder), where, partial(os.path.join, folder)))
    elif not os.path.exists(path):
        archive, _, member = path.rpartition(":")
        if os.path.isfile(archive) and (archived := _opened(read_bytes(archive), archive, member)):
            return archived
        path = _completed(path)
    data = read_bytes(path)
    if archived := _opened(data, path):
        return archived
    folder, name = os.path.split(path)
    params, signature = _companions(name, _listing(folder))
    beside = [None if each is None else on_disk(os.path.join(folder, each)) for each in (params, signature)]
    return Checkpoint(File(path, lambda: data), *beside)


def _completed(prefix: str) -> str:
    folder, start = os.path.split(prefix)
    names = _listing(folder)
    for ending in (_SYMBOL, ".json", _SYMBOL + ".gz", ".json.gz"):
        if name := _named(start, ending, names):
            return os.path.join(folder, name)
    raise no_such_file(prefix)


def weights_beside(graph_path: str) -> str | None:
    """The file that `locate` takes for the weights of this graph file."""
    folder, name = os.path.split(graph_path)
    params, _ = _companions(name, _listing(folder))
    return params and os.path.join(folder, params)


def graph_stem(name: str) -> tuple[str, bool]:
    """The name without `-symbol.json` or `.json`, and whether it was the former. Suffixes may be in either case."""
    found = re.search(r"(-symbol)?(\.json)?(\.gz)?$", name, re.IGNORECASE)
    assert found is not None
    return name[: found.start()], bool(found[1])


def _listing(folder: str) -> list[str]:
    """A broken link is listed, so that an older epoch does not take its place unnoticed."""
    try:
        return _without_apple_doubles(entry.name for entry in os.scandir(folder or ".") if not entry.is_dir())
    except (OSError, ValueError):
        return []


def _without_apple_doubles(paths: Iterable[str]) -> list[str]:
    """Drop the `._` files that macOS puts beside each file, in archives and on other systems' disks."""
    return sorted(path for path in paths if not posixpath.basename(path).startswith("._"))


def _named(start: str, ending: str, names: Sequence[str]) -> str | None:
    """`start + ending` if it is among `names`, or else that name with the ending in another case."""
    if start + ending in names:
        return start + ending
    return next((name for name in names if name.startswith(start) and name[len(start) :].lower() == ending), None)


def _is_signature(name: str) -> bool:
    return name.lower().endswith("-shapes.json") or posixpath.basename(name).lower() == "signature.json"


def _only_graph(names: Sequence[str], where: str, typed: Callable[[str], str]) -> str:
    if default := _named("graph", ".json", names):
        return default
    others = [name for name in names if name.lower().endswith(".json") and not _is_signature(name)]
    others += [name for name in names if name.lower().endswith(".json.gz") and name[:-3] not in others]
    symbols = [name for name in others if graph_stem(name)[1] or posixpath.basename(graph_stem(name)[0]) == "symbol"]
    candidates = symbols or [name for name in others if _named(graph_stem(name)[0], ".params", names)]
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
    """Find among `names` the weights and the input signature that belong to `graph`."""
    prefix, is_checkpoint = graph_stem(graph)
    numbered = re.compile(re.escape(prefix) + r"-(\d{1,9})\.(?i:params)")
    epochs = [int(found[1]) for name in names if (found := numbered.fullmatch(name))]
    latest = None
    if epochs:
        spellings = [name for name in names if (found := numbered.fullmatch(name)) and int(found[1]) == max(epochs)]
        latest = _named(prefix, f"-{max(epochs):04d}.params", names) or spellings[0]
    plain = _named(prefix, ".params", names) or _named(graph, ".params", names)  # as 0.1 saved beside `.JSON`
    params = plain or latest
    if is_checkpoint:
        params = latest or _named(prefix, "-symbol.params", names) or plain
    folder = posixpath.join(posixpath.dirname(graph), "")
    return params, _named(prefix, "-shapes.json", names) or _named(folder, "signature.json", names)


def _opened(data: Bytes, name: str, graph: str | None = None) -> Checkpoint | None:
    """The checkpoint inside `data`, if that is an archive. `graph` picks a member."""
    if sniff.text_start(data).startswith(b"{"):  # the usual case need not wait for the archive modules to load
        return None
    from mxdc.formats.archives import TarArchive, ZipArchive, is_tar

    if not (sniff.is_zip(data) or is_tar(data, name)):
        return None
    archive = ZipArchive(data, name) if sniff.is_zip(data) else TarArchive(data, name)
    names = _without_apple_doubles(archive.sizes)
    if names and all(path.endswith(".npy") for path in names):
        raise sniff.weights_in_place_of_graph(name)
    if graph is None:
        graph = _only_graph(names, f"the archive `{name}`", lambda member: f"{name}:{member}")
    elif graph not in names:
        raise MxdcError("bad-path", f"the archive `{name}` has no `{graph}`", help=did_you_mean(graph, names))
    params, signature = _companions(graph, names)
    all_params = [path for path in names if path.lower().endswith(".params")]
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
