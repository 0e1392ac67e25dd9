"""Blocks: the layers and models of Gluon 1 and 2."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from inspect import isfunction, signature
from itertools import count
from math import prod
from textwrap import indent
from typing import Any

from mxdc.formats.values import without_role
from mxdc.formats.writing import write_file
from mxdc.frontend.arrays import array_files
from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.catalogue import is_watched
from mxdc.frontend.engine.errors import mxnet_errors
from mxdc.frontend.engine.session import NameManager, Prefix, session
from mxdc.frontend.engine.structure import flatten
from mxdc.frontend.mxnet.gluon.parameter import Parameter, ParameterDict
from mxdc.frontend.mxnet.layout import names_of, rest_of
from mxdc.frontend.tracing.hybridize import TraceTarget, watched

_hook_numbers = count()


class HookHandle:
    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        self._number = next(_hook_numbers)
        hooks[self._number] = hook

    def detach(self) -> None:
        self._hooks.pop(self._number, None)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


def _seen_when_called_directly(method: Callable[..., Any]) -> Callable[..., Any]:
    """A script may call `net.forward(x)` for `net(x)`. Its model is then still `net`, and not the last layer."""

    @wraps(method)
    def call(self: Block, /, *args: Any, **keywords: Any) -> Any:
        if not is_watched():
            return method(self, *args, **keywords)
        weights = {key: keywords.pop(key) for key in self._reg_params if key in keywords}

        def run(*args: Any, **keywords: Any) -> Any:
            with self._entered():
                return method(self, *args, **keywords, **weights)

        return watched(self._subject, run, args, keywords)

    return call


def _blocks_in(value: Any) -> Iterator[Block]:
    if isinstance(value, Block):
        yield value
    elif isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _blocks_in(item)


@with_absent_methods
class Block:
    _is_minor = False  # a loss or a data transform is a script's model only if it has no other
    _part_of: str | None = None  # the class of the block that holds this one

    def __init_subclass__(cls, sees_direct_calls: bool = False) -> None:
        for name in ("forward", "hybrid_forward"):
            if isfunction(vars(cls).get(name)) and not sees_direct_calls:
                setattr(cls, name, _seen_when_called_directly(vars(cls)[name]))

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        session.process.api_is_fixed = True  # the other version would give this block's parameters other names
        self._empty_prefix = prefix == ""
        scope: Block | None = session.block_scope
        if prefix is None and session.api == 1:
            prefix = (session.names if scope is None else scope._child_names).get(None, self._alias()) + "_"
        prefix = prefix or ""
        if params is not None:
            self._params = ParameterDict(getattr(params, "prefix", ""), params)
        elif scope is not None:
            self._params = ParameterDict(scope._params.prefix + prefix, scope._params._shared)
        else:
            self._params = ParameterDict(prefix)
        self._prefix: str = ("" if scope is None else scope._prefix) + prefix
        self._child_names: NameManager = NameManager()
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[int, Any] = {}
        self._forward_pre_hooks: dict[int, Any] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise AttributeError(f"call super().__init__() in {type(self).__name__} before you assign `{name}`")
        existing = vars(self).get(name)
        for kind in (Block, Parameter):
            if isinstance(existing, kind) and not isinstance(value, kind):
                raise TypeError(
                    f"Changing attribute type for {name} from {type(existing)} to {type(value)} is not allowed."
                )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        super().__setattr__(name, value)

    def register_child(self, block: Block, name: str | None = None) -> None:
        self._children[str(len(self._children)) if name is None else name] = block
        block._part_of = type(self).__name__

    def __repr__(self) -> str:
        lines = "\n".join(indent(f"({key}): {child!r}", "  ") for key, child in self._children.items())
        return f"{type(self).__name__}(\n{lines}\n)"

    def _tree(self, path: str = "") -> Iterator[tuple[str, Block]]:
        yield path, self
        for key, child in self._children.items():
            yield from child._tree(f"{path}{key}.")

    # ---- Names

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._prefix.removesuffix("_") if session.api == 1 else self._prefix or self._alias()

    @contextmanager
    def name_scope(self) -> Iterator[None]:
        with session.using(**({} if self._empty_prefix else {"block_scope": self, "names": Prefix(self._prefix)})):
            yield

    # ---- Parameters

    @property
    def params(self) -> ParameterDict:
        if session.api == 2:
            dict.update(self._params, {self._params.prefix + key: value for key, value in self._reg_params.items()})
        return self._params

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """By attribute path, such as `features.0.weight`. A subclass may choose other keys for its part of a file."""
        start = f"{prefix}." if prefix else ""
        found = {start + self._saved_name(key): parameter for key, parameter in self._reg_params.items()}
        for key, child in self._children.items():
            found.update(child._collect_params_with_prefix(start + key))
        return found

    def _by_path(self) -> ParameterDict:
        found = ParameterDict()
        dict.update(found, self._collect_params_with_prefix())
        return found

    def _gather_by_name(self, found: ParameterDict) -> None:
        found.update(self.params)
        for key, parameter in self._reg_params.items():
            if found.setdefault(parameter.name, parameter) is not parameter:
                found[self._prefix + key] = parameter  # made without `params.get`, under a common name
        for child in self._children.values():
            if type(child).collect_params is Block.collect_params:
                child._gather_by_name(found)
            else:
                found.update(child.collect_params())

    def _warn_of_unregistered(self, registered: set[int]) -> None:
        for key, value in vars(self).items():
            if isinstance(value, list | tuple | dict) and not registered.issuperset(map(id, _blocks_in(value))):
                warnings.warn(
                    f'"{type(self).__name__}.{key}" is an unregistered container with Blocks, so their parameters are '
                    "not initialized, trained or saved. Use nn.Sequential, nn.HybridSequential or register_child.",
                    stacklevel=3,
                )

    def _saved_name(self, attribute: str) -> str:
        return attribute

    def _converted(self, saved: Mapping[str, Any], path: str) -> Mapping[str, Any]:
        """Return a file's arrays, with this block's converted to the form that it has now."""
        return saved

    def _added_params(self) -> Mapping[str, Parameter]:
        return {}

    def collect_params(self, select: str | None = None) -> ParameterDict:
        found = self._by_path() if session.api == 2 else ParameterDict(self._params.prefix)
        if session.api == 1:
            self._gather_by_name(found)
        tree = list(self._tree())
        registered = {id(block) for _, block in tree}
        for path, block in tree:
            block._warn_of_unregistered(registered)
            for name, parameter in block._added_params().items():
                found[(path if session.api == 2 else "") + name] = parameter
        for name in [name for name in found if select and not re.match(select, name)]:
            del found[name]
        return found

    def share_parameters(self, shared: Mapping[str, Parameter] | None) -> Any:
        remaining = dict(shared or {})
        for path, block in self._tree():
            for key in [key for key in block._reg_params if path + key in remaining]:
                block._params.pop(block._reg_params[key].name, None)
                setattr(block, key, remaining.pop(path + key))
        if remaining:
            raise ValueError(f"Parameter {next(iter(remaining))} is not in the current model")
        return self

    def initialize(self, init: Any = None, *args: Any, **options: Any) -> None:
        self.collect_params().initialize(init, *args, **options)

    def zero_grad(self) -> None:
        self.collect_params().zero_grad()

    def reset_ctx(self, ctx: Any = None, device: Any = None) -> None:
        self.collect_params().reset_ctx(ctx, device)

    reset_device = reset_ctx

    def setattr(self, name: str, value: Any) -> None:
        self.collect_params().setattr(name, value)

    def cast(self, dtype: Any) -> None:
        for child in self._children.values():
            child.cast(dtype)
        for parameter in {*self._params.values(), *self._reg_params.values()}:
            parameter.cast(dtype)

    def save_parameters(self, filename: str, deduplicate: bool = False) -> None:
        params: Mapping[str, Parameter] = self._collect_params_with_prefix()
        if deduplicate:
            params = {name: parameter for parameter, name in {p: name for name, p in params.items()}.items()}
        with mxnet_errors():
            write_file(filename, array_files.parameters_writer({name: each._array() for name, each in params.items()}))

    def save_params(self, filename: str) -> None:
        self.collect_params().save(filename, strip_prefix=self._prefix)

    def load_parameters(self, filename: str, *args: Any, **options: Any) -> None:
        options["filename"] = filename
        self.load_dict(array_files.load(filename), *args, **options)

    load_params = load_parameters

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        device: Any = None,
        filename: str | None = None,
    ) -> None:
        """The keys are attribute paths, or else the parameters' names, with or without this block's prefix."""
        params = self._by_path()
        prefix = ""
        keys = [without_role(key) for key in param_dict]
        if keys and not any("." in key or key in params for key in keys):
            params = self.collect_params()
            prefix = "" if any(key in params for key in keys) else self._prefix
        for path, block in self._tree():
            param_dict = block._converted(param_dict, path)
        params.load_dict(
            param_dict, ctx or device, allow_missing, ignore_extra, prefix, filename, cast_dtype, dtype_source
        )

    # ---- Calling

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        return HookHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        return HookHandle(self._forward_hooks, hook)

    def apply(self, fn: Callable[[Any], Any]) -> Any:
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def hybridize(self, active: bool = True, **options: Any) -> None:
        for child in self._children.values():
            child.hybridize(active, **options)

    def _subject(self) -> TraceTarget:
        def names() -> dict[int, str]:
            return {id(parameter): name for name, parameter in self.collect_params().items()}

        return TraceTarget(self, type(self).__name__, "block", names, minor=self._is_minor, part_of=self._part_of)

    def _entered(self) -> AbstractContextManager[None]:
        """Return a scope in which nodes are named after this block."""
        if session.api == 1:
            keeps_names = self._empty_prefix and session.recorder is None
            fields: dict[str, Any] = {} if keeps_names else {"names": Prefix(self._prefix)}
        else:
            paths = session.paths
            if id(self) not in paths:
                start = f"{session.path}{self._alias()}." if paths else ""
                paths = {id(block): path for path, block in self._tree(start)} | paths
            fields = {"paths": paths, "path": paths[id(self)], "names": Prefix(paths[id(self)])}
        return session.using(block=self, **fields)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not (args or keywords) and session.api == 2 and self._needs_arguments():
            return self  # 2.0's `_children` holds weak references, which scripts call to get the block
        return watched(self._subject, self._with_hooks, args, keywords)

    def _needs_arguments(self) -> bool:
        try:
            signature(self.forward).bind()
        except TypeError:
            return True
        return False

    def _with_hooks(self, *args: Any, **keywords: Any) -> Any:
        with self._entered():
            if session.hooks_run:
                for hook in list(self._forward_pre_hooks.values()):
                    hook(self, args)
            result = self._dispatch(*args, **keywords)
            if session.hooks_run:
                for hook in list(self._forward_hooks.values()):
                    hook(self, args, result)
        return result

    def _dispatch(self, *args: Any, **keywords: Any) -> Any:
        return self.forward(*args, **keywords)

    def forward(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `forward`")

    def summary(self, *inputs: Any) -> None:
        """Print each layer's output shape and number of parameters."""

        def shapes(value: Any) -> str:
            return ", ".join(str(array.shape) for array in flatten(value)[0])

        rows = [("Input", shapes(inputs), 0)]

        def note_layer(block: Block, _: Any, outputs: Any) -> None:
            if not hasattr(block, "add"):
                size = sum(prod(parameter.shape or ()) for parameter in block._reg_params.values())
                rows.append((f"{type(block).__name__}-{len(rows)}", shapes(outputs), size))

        blocks = dict.fromkeys(block for _, block in self._tree())
        if any(getattr(block, "_active", False) for block in blocks):
            raise AssertionError(f'"{self.name}" must not be hybridized to print summary.')
        handles = [block.register_forward_hook(note_layer) for block in blocks]
        try:
            self(*inputs)
        finally:
            for handle in handles:
                handle.detach()
        sizes = {parameter: prod(parameter.shape or ()) for parameter in self.collect_params().values()}
        trainable = sum(size for parameter, size in sizes.items() if parameter.grad_req != "null")
        header, *lines = [
            f"{a:>20}  {b:>42} {c:>15}" for a, b, c in [("Layer (type)", "Output Shape", "Param #"), *rows]
        ]
        totals = f"Total params: {sum(sizes.values())}", f"Trainable params: {trainable}"
        print("-" * 80, header, "=" * 80, *lines, "=" * 80, *totals, "-" * 80, sep="\n")


__getattr__ = rest_of(__name__)
__dir__ = names_of(__name__)
