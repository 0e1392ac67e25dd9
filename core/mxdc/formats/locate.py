"""From what a user types (a file, a prefix, a folder, an archive, or nothing) to a graph and its weights."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size, did_you_mean, note, quoted
from mxdc.formats import sniff
from mxdc.formats.files import Bytes, expanded, no_such_file, read_bytes

if TYPE_CHECKING:
    from mxdc.formats.archives import Archive

_SYMBOL = "-symbol.json"
_GRAPH_ENDINGS = (_SYMBOL, ".json", _SYMBOL + ".gz", ".json.gz")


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
    folder, name = os.path.split(path)
    if (sniff.is_weights(data) or sniff.is_zip(data)) and (graph := _graph_beside(name, _listing(folder))):
        note("graph", f"graph from {os.path.join(folder, graph)}")
        return locate(os.path.join(folder, graph))._replace(params=File(path, lambda: data))
    if archived := _opened(data, path):
        return archived
    params, signature = _companions(name, _listing(folder))
    beside = [None if each is None else on_disk(os.path.join(folder, each)) for each in (params, signature)]
    return Checkpoint(File(path, lambda: data), *beside)


def _graph_beside(weights: str, names: Sequence[str]) -> str | None:
    if found := re.fullmatch(r"((.*?)(-\d{1,9})?)\.params", weights, re.IGNORECASE):
        graphs = (_named(prefix, ending, names) for prefix in (found[1], found[2]) for ending in _GRAPH_ENDINGS)
        return next(filter(None, graphs), None)
    return None


def _completed(prefix: str) -> str:
    folder, start = os.path.split(prefix)
    names = _listing(folder)
    for ending in _GRAPH_ENDINGS:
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


def _graph_candidates(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names that look like a graph's, and those of all JSON files."""
    if default := _named("graph", ".json", names):
        return [default], []
    others = [name for name in names if name.lower().endswith(".json") and not _is_signature(name)]
    others += [name for name in names if name.lower().endswith(".json.gz") and name[:-3] not in others]
    symbols = [name for name in others if graph_stem(name)[1] or posixpath.basename(graph_stem(name)[0]) == "symbol"]
    return symbols or [name for name in others if _named(graph_stem(name)[0], ".params", names)], others


def _only_graph(names: Sequence[str], where: str, typed: Callable[[str], str]) -> str:
    candidates, others = _graph_candidates(names)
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
    if prefix == folder + "symbol":  # as SageMaker's factorization machines are saved
        params = params or _named(folder, "params", names)
    return params, _named(prefix, "-shapes.json", names) or _named(folder, "signature.json", names)


def _opened(data: Bytes, name: str, graph: str | None = None) -> Checkpoint | None:
    """The checkpoint inside `data`, if that is an archive. `graph` picks a member."""
    archive = _as_archive(data, name)
    if archive is None:
        return None
    if archive.holds_only_npy:
        raise sniff.weights_in_place_of_graph(name)
    if not (graph in archive.sizes if graph else _graph_candidates(_without_apple_doubles(archive.sizes))[0]):
        archive = _nested(archive)
    names = _without_apple_doubles(archive.sizes)
    if graph is None and not _graph_candidates(names)[0] and (arrays := _weights_in(archive)):
        message = f"the archive `{name}` holds no graph, but arrays in {quoted(arrays)}"
        raise MxdcError("no-graph", message, help=f"`mxdc params {name}` lists them")
    if graph is None:
        graph = _only_graph(names, f"the archive `{name}`", lambda member: f"{name}:{member}")
    elif graph not in names:
        raise MxdcError("bad-path", f"the archive `{name}` has no `{graph}`", help=did_you_mean(graph, names))
    params, signature = _companions(graph, names)
    if params is None and len(weights := _weights_in(archive)) == 1:
        params = weights[0]
    signature = signature or next(filter(_is_signature, names), None)
    for path in filter(None, (graph, signature)):
        if archive.sizes[path] > limits.GRAPH_BYTES:
            raise MxdcError(
                "limit", f"`{path}` in `{name}` is larger than the limit of {byte_size(limits.GRAPH_BYTES)}"
            )
    companions = (None if path is None else _member(archive, path) for path in (params, signature))
    return Checkpoint(_member(archive, graph), *companions)


def _as_archive(data: Bytes, name: str) -> Archive | None:
    if sniff.text_start(data).startswith(b"{"):  # The usual case need not wait for the archive modules to load.
        return None
    from mxdc.formats.archives import open_archive

    return open_archive(data, name)


def _nested(archive: Archive) -> Archive:
    from mxdc.formats.archives import NestedArchive

    return NestedArchive(archive)


def _member(archive: Archive, path: str) -> File:
    return File(f"{archive.name}:{path}", lambda: archive.read(path))


def _weights_in(archive: Archive) -> list[str]:
    """SageMaker's members have no suffix, so their first bytes tell. Its `state_*` are only for resuming training."""
    paths = [
        path for path in archive.sizes if _without_apple_doubles([path])
    ]  # in the archive's order, which is quickest
    named = [path for path in paths if path.lower().endswith(".params")]
    found = named or [path for path in paths if archive.sizes[path] and archive.read(path, 8) == sniff.PARAMS_MAGIC]
    return [path for path in found if posixpath.basename(path).startswith("model_algo")] or found


def weights_in_archive(path: str) -> File | None:
    """Return the one file of arrays in an archive, or that which `ARCHIVE:MEMBER` names. None if it is no archive."""
    path = expanded(path)
    name, _, member = (path, "", "") if os.path.exists(path) else path.rpartition(":")
    archive = _as_archive(read_bytes(name), name) if os.path.isfile(name) else None
    if archive is None or archive.holds_only_npy:
        return None
    archive = _nested(archive)
    if member in archive.sizes:
        return _member(archive, member)
    found = [] if member else _weights_in(archive)
    if len(found) > 1:
        message = (
            f"the archive `{name}` holds several files of arrays: {quoted([f'{name}:{each}' for each in found], 20)}"
        )
        raise MxdcError("which-weights", message, help="name the one you mean")
    return _member(archive, found[0]) if found else None
