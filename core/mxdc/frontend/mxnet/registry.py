"""Making the subclasses of a script's own base class by name."""

from __future__ import annotations

import json
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from mxdc.frontend.mxnet.layout import rest_of

_CLASSES: dict[type, dict[str, type]] = defaultdict(dict)


def get_registry(base_class: type) -> dict[str, type]:
    return dict(_CLASSES[base_class])


def get_register_func(base_class: type, nickname: str) -> Callable[..., type]:
    def register(klass: type, name: str | None = None) -> type:
        if not issubclass(klass, base_class):
            raise AssertionError(f"Can only register subclass of {base_class.__name__}")
        key = (name or klass.__name__).lower()
        if key in _CLASSES[base_class]:
            warnings.warn(f"{klass.__name__} replaces the {nickname} that was registered as {key}", stacklevel=2)
        _CLASSES[base_class][key] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[type], type]:
        def decorate(klass: type) -> type:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    def create(*args: Any, **settings: Any) -> Any:
        """From a name and arguments, a dict of them, or JSON of either. An instance is returned as it is."""
        wanted, *rest = args or [settings.pop(nickname)]
        if isinstance(wanted, str) and not wanted.startswith(("[", "{")):
            if wanted.lower() not in _CLASSES[base_class]:
                raise AssertionError(f"{wanted} is not registered. Please register with {nickname}.register first")
            return _CLASSES[base_class][wanted.lower()](*rest, **settings)
        if rest or settings:
            raise AssertionError(f"only the name of a {nickname} can be followed by more arguments")
        if isinstance(wanted, base_class):
            return wanted
        described = json.loads(wanted) if isinstance(wanted, str) else wanted
        return create(**described) if isinstance(described, dict) else create(described[0], **described[1])

    return create


__getattr__ = rest_of(__name__)
