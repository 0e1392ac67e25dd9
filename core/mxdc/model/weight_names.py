"""Weights that were saved under other names than the graph's: another prefix, or Gluon's `save_parameters`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from mxdc.diagnostics import MxdcError, counted, note, quoted, warn
from mxdc.ir.shapes import Shape, merge_shapes
from mxdc.model.state import ModelState

_KIND = re.compile(r"(?:(?:[lr]\d+_)?[ih]2[hr]_)?(?:(?:running|moving)_(?:mean|var)|[^_./]+)$")


def _kind(name: str) -> str:
    """Return the part of a name that every scheme keeps: `weight`, `gamma`, `l0_i2h_bias`, `moving_mean`."""
    found = _KIND.search(name)
    return found[0].replace("running_", "moving_") if found else name


def _by_kind(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_kind(name), []).append(name)
    return groups


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d{0,9})", name)]


def _creation_order(names: Sequence[str]) -> list[str]:
    """Gluon numbers layers as they are made, which is also the order in which it saves them; the graph's may differ."""
    families: dict[str, list[str]] = {}
    stems = [re.sub(r"\d+(\D*)$", r"\1", name) for name in names]
    for stem, name in zip(stems, names, strict=True):
        families.setdefault(stem, []).append(name)
    ordered = {stem: iter(sorted(family, key=_natural)) for stem, family in families.items()}
    return [next(ordered[stem]) for stem in stems]


def _without_prefix(names: Sequence[str]) -> dict[str, str]:
    prefix = re.sub(r"[^_./]*$", "", os.path.commonprefix(names))  # noqa: RUF071  (these are not paths)
    return {re.sub(r"[./]", "_", name[len(prefix) :]).replace("running_", "moving_"): name for name in names}


def _by_name(lacking: Sequence[str], unused: Sequence[str]) -> dict[str, str]:
    wanted = _without_prefix(lacking)
    offered = _without_prefix(unused)
    return {name: offered[rest] for rest, name in wanted.items() if rest in offered}


def _by_order(
    lacking: Sequence[str], unused: Sequence[str], shapes: Mapping[str, Shape | None], model: ModelState
) -> dict[str, str]:
    offered = _by_kind(sorted(unused, key=_natural) if list(unused) == sorted(unused) else unused)
    mapping = {}
    for kind, names in _by_kind(lacking).items():
        for name in _creation_order(names):
            shape = shapes[name]
            candidates = offered.get(kind, [])
            fitting = (
                key
                for key in candidates
                if shape is None or merge_shapes(shape, model.bindings.weights[key].spec.shape) is not None
            )
            if (key := next(fitting, None)) is not None:
                candidates.remove(key)
                mapping[name] = key
    return mapping


def _lacking(model: ModelState) -> list[str]:
    roles = model.roles
    given = model.bindings.weights.keys() | model.bindings.inputs.keys()
    return list(
        dict.fromkeys(
            node.name
            for node in model.graph.variables
            if roles[node.entry] in ("weight", "aux") and node.name not in given
        )
    )


def _applied(model: ModelState, mapping: Mapping[str, str]) -> ModelState:
    renamed = {key: name for name, key in mapping.items()}
    return model.with_graph(
        model.graph, {renamed.get(key, key): value for key, value in model.bindings.weights.items()}
    )


def propose_mapping(model: ModelState) -> dict[str, str]:
    """Map each weight that the file lacks to the array that stands for it. It is empty unless all are found and fit."""
    used = set(model.variable_names)
    unused = [key for key in model.bindings.weights if key not in used]
    lacking = _lacking(model) if unused else []
    if not lacking or len(unused) < len(lacking):
        return {}
    try:
        facts = model.facts
    except MxdcError:
        return {}
    shapes = {node.name: facts.shapes[node.entry] for node in model.graph.variables}
    for mapping in (_by_name(lacking, unused), _by_order(lacking, unused, shapes, model)):
        if len(mapping) == len(lacking):
            try:
                _ = _applied(model, mapping).facts  # raises if the shapes do not fit
            except MxdcError:
                continue
            return {name: mapping[name] for name in lacking}
    return {}


def mapping_labels(mapping: Mapping[str, str]) -> list[tuple[str, str]]:
    labels = [(name, f"<- {key}") for name, key in mapping.items()]
    return labels if len(labels) <= 8 else [*labels[:6], ("...", f"{len(labels) - 6} more")]


def with_matched_weights(model: ModelState) -> ModelState:
    lacking = _lacking(model)
    if not lacking:
        return model
    mapping = propose_mapping(model)
    if not mapping:
        raise MxdcError("missing-weight", f"no unused arrays fit {quoted(lacking)} by name, order and shape")
    name, key = next(iter(mapping.items()))
    note("matched", f"matched {counted(len(mapping), 'weight')} by name, order and shape, such as `{key}` to `{name}`")
    return _applied(model, mapping)


def warn_of_other_names(model: ModelState) -> None:
    if mapping := propose_mapping(model):
        name, key = next(iter(mapping.items()))
        message = (
            f"{counted(len(mapping), 'weight')} in `{model.bindings.weights_source}` follow another naming "
            f"scheme than the graph: `{key}` seems to be `{name}`"
        )
        warn("other-names", message, help="add --match-weights to match them by name, order and shape")
