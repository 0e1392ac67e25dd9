"""MXNet's module layout. Scripts import names from MXNet's own files, and our files are divided differently."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from mxdc.frontend.engine.advice import lacking

_PACKAGE = "mxdc.frontend."

# MXNet's files in each package. Importing one gives the package, which has all their public names.
_FILES = {
    "mxnet.gluon.data": "dataloader dataset sampler",
    "mxnet.gluon.data.vision": "datasets",
    "mxnet.gluon.model_zoo.vision": "densenet inception mobilenet squeezenet vgg",
    "mxnet.gluon.nn": "activations basic_layers conv_layers",
    "mxnet.gluon.rnn": "conv_rnn_cell rnn_cell rnn_layer",
    "mxnet.image": "image",
    "mxnet.io": "io",
    "mxnet.kvstore": "kvstore",
    "mxnet.optimizer": "adadelta adagrad adam adamax dcasgd ftml ftrl lamb lars nag nadam optimizer rmsprop sgd sgld "
    "signum updater",
    "mxnet.rnn": "io rnn rnn_cell",
}

# The names, by module, that are in another of our files, which is loaded on first use.
_ELSEWHERE = {
    "mxnet.gluon.block": {"HybridBlock": "gluon.hybrid", "SymbolBlock": "gluon.symbol_block"},
    "mxnet.gluon.utils": {"HookHandle": "gluon.block"},
    "mxnet.image": {"ImageIter": "image.batches"},
    "mxnet.io": dict.fromkeys(("ImageRecordIter", "ImageDetRecordIter"), "records.iterators"),
    "mxnet.model": {"FeedForward": "feed_forward"},
}


def names_of(module: str) -> Callable[[], list[str]]:
    """The `__dir__` of a module that has names in other files."""
    return lambda: [*vars(sys.modules[module]), *_ELSEWHERE[module.removeprefix(_PACKAGE)]]


def rest_of(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, given its `__name__`."""
    public = module.removeprefix(_PACKAGE)

    def find(name: str) -> Any:
        if name == "__path__" and public in _FILES:
            return []
        if name == "__all__" and public in _ELSEWHERE:
            return [each for each in dir(sys.modules[module]) if not each.startswith("_")]
        if name in _FILES.get(public, "").split():
            return sys.modules[module]
        if home := _ELSEWHERE.get(public, {}).get(name):
            return getattr(import_module(f"{_PACKAGE}mxnet.{home}"), name)
        if not name.startswith("__"):
            private = import_module(f"{_PACKAGE}mxnet.private").NAMES.get(public, {})
            if name in private:
                return private[name]
        raise lacking(public, name, list(vars(sys.modules[module])))

    return find
