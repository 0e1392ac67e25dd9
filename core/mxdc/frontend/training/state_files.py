"""Files of optimizer states. MXNet pickles them; mxdc never unpickles a file, so they are arrays and a JSON outline."""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from inspect import isroutine
from typing import Any

import numpy as np

from mxdc.formats.files import Bytes
from mxdc.frontend.arrays import array_files
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import origin, session
from mxdc.frontend.engine.structure import flatten
from mxdc.frontend.engine.tensor import BaseArray, array_of
from mxdc.frontend.mxnet.lr_scheduler import LRScheduler

_OUTLINE = "mxdc:optimizer"
_OLD_KEY = re.compile(r"(\d+):(\d+|count)")  # the first releases wrote only each weight's arrays and its update count
_NOT_SAVED = "param_dict"  # it belongs to the trainer that loads the file
_ABSENT = object()


class _Writer:
    """Turns values into JSON, in which each list starts with its kind, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._open_objects: set[int] = set()

    def outline(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, int | float | str | None):
            return value
        if isinstance(value, BaseArray):
            name = f"array{len(self.arrays)}"
            self.arrays[name] = value
            return ["array", name, value._numpy]
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return ["numpy", value.tolist(), value.dtype.name]
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(self.outline, value)]
        if type(value) is dict:
            return ["dict", *([self.outline(key), self.outline(each)] for key, each in value.items())]
        if isroutine(value) or isinstance(value, type) or id(value) in self._open_objects:
            return ["code"]
        if isinstance(value, LRScheduler) or (callable(value) and hasattr(value, "__dict__")):
            return self.instance(value)
        return ["unsaved"]

    def instance(self, value: Any) -> Any:
        self._open_objects.add(id(value))
        fields = {name: self.outline(each) for name, each in vars(value).items() if name != _NOT_SAVED}
        self._open_objects.remove(id(value))
        return ["instance", type(value).__name__, fields]


def _subclasses(cls: type[object]) -> Iterator[type]:
    for each in cls.__subclasses__():
        yield each
        yield from _subclasses(each)


class _Reader:
    """Rebuilds values from their outline. What a file cannot hold, such as a function, comes from `current`."""

    def __init__(self, fname: str, arrays: Mapping[str, Any], bases: Sequence[type]) -> None:
        self._fname = fname
        self._arrays = arrays
        self._classes = {each.__name__: each for base in bases for each in _subclasses(base)}

    def value(self, outline: Any, current: Any, name: str) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, *parts = outline
        if kind == "array":
            return self._arrays[parts[0]]._alias(parts[1])
        if kind == "numpy":
            return np.array(*parts)
        if kind in ("list", "tuple"):
            known = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
            items = [self.value(part, known.get(index, _ABSENT), name) for index, part in enumerate(parts)]
            return items if kind == "list" else tuple(items)
        if kind == "dict":
            known = current if isinstance(current, dict) else {}
            pairs = [(self.value(key, _ABSENT, name), part) for key, part in parts]
            return {key: self.value(part, known.get(key, _ABSENT), name) for key, part in pairs}
        if kind == "instance":
            return self._instance(parts[0], parts[1], current)
        if current is _ABSENT or current is None:
            message = f"`{self._fname}` cannot hold the optimizer's `{name}`, which is not plain data"
            raise MXNetError(message, help="create the optimizer as it was when the states were saved")
        if kind == "unsaved":
            message = f"`{self._fname}` cannot hold the optimizer's `{name}`, so that keeps its present value"
            session.warn_once("state-not-kept", message, origin())
        return current

    def _instance(self, class_name: str, fields: Mapping[str, Any], current: Any) -> Any:
        if type(current).__name__ != class_name:
            if class_name not in self._classes:
                message = f"`{self._fname}` was saved with a `{class_name}`, which this optimizer does not have"
                raise MXNetError(message, help="create the optimizer as it was when the states were saved")
            current = object.__new__(self._classes[class_name])
        held = vars(current)
        restored = {name: self.value(part, held.get(name, _ABSENT), name) for name, part in fields.items()}
        restored |= {name: value for name, value in held.items() if name == _NOT_SAVED}
        held.clear()
        held.update(restored)
        return current


def as_arrays(states: Mapping[Any, Any], optimizer: Any = None) -> dict[str, Any]:
    writer = _Writer()
    outline = {"states": writer.outline(states), "optimizer": optimizer and writer.instance(optimizer)}
    text = array_of(np.frombuffer(json.dumps(outline).encode(), np.uint8))
    return {_OUTLINE: text, **writer.arrays}


def load(data: Bytes, fname: str, updater: Any, weight_of: Any, base: type, with_optimizer: bool) -> None:
    """Restore the states, and `with_optimizer` also the settings, counts and schedule of a subclass of `base`."""
    if data[:1] == pickle.PROTO:
        message = f"`{fname}` is a pickle, as MXNet writes optimizer states, and mxdc never unpickles a file"
        raise MXNetError(message, help="load the weights alone, and let the optimizer start again")
    arrays = array_files.from_bytes(data, fname) or {}
    if isinstance(arrays, dict) and _OUTLINE in arrays:
        reader = _Reader(fname, arrays, [base, LRScheduler])
        try:
            outline = json.loads(arrays[_OUTLINE]._data().tobytes())
            states = reader.value(outline["states"], updater.states, "states")
            if with_optimizer and outline["optimizer"]:
                updater.optimizer = reader.value(outline["optimizer"], updater.optimizer, "optimizer")
        except (ValueError, LookupError, TypeError) as error:
            raise MXNetError(f"the optimizer states in `{fname}` are damaged: {error}") from None
        updater.states = states
    elif isinstance(arrays, dict) and all(map(_OLD_KEY.fullmatch, arrays)):
        _load_old(fname, arrays, updater, weight_of, with_optimizer)
    else:
        message = f"`{fname}` holds arrays, but no optimizer states"
        raise MXNetError(message, help="weights are loaded with `load_parameters` or `load_params`")


def _load_old(fname: str, arrays: Mapping[str, Any], updater: Any, weight_of: Any, with_optimizer: bool) -> None:
    optimizer = updater.optimizer
    saved: dict[int, dict[str, Any]] = {}
    for key, array in arrays.items():
        number, part = key.split(":")
        saved.setdefault(int(number), {})[part] = array
    counts = {index: int(parts.pop("count")) for index, parts in saved.items() if "count" in parts}
    states = {}
    for index, parts in saved.items():
        weight = weight_of(index)
        states[index] = None if weight is None else optimizer.create_state_multi_precision(index, weight)
        targets = flatten(optimizer._master_first(states[index]))[0]
        shapes = {str(position): target.shape for position, target in enumerate(targets)}
        if weight is None or shapes != {position: array.shape for position, array in parts.items()}:
            raise MXNetError(f"the states of weight {index} in `{fname}` are for another network or optimizer")
        for position, target in enumerate(targets):
            target._store(parts[str(position)]._data())
    updater.states = states
    if with_optimizer:
        optimizer._index_update_count = counts
        optimizer.num_update = max([optimizer.begin_num_update, *counts.values()])
        message = f"`{fname}` is from an earlier mxdc, which saved neither the learning rate nor other settings"
        session.warn_once("state-not-kept", message, origin(), "set the rate again if the run had changed it")
