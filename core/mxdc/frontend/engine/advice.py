"""What to use in place of a name that the stand-in lacks. Its errors and `mxdc scan` both read this table."""

from __future__ import annotations

import dis
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from mxdc.diagnostics import did_you_mean
from mxdc.frontend.engine.session import users_frame

_Class = TypeVar("_Class", bound=type)

# The keys are patterns, less the leading `mxnet.`, and the first that matches counts.
_FOR_NAMES = {
    "library rtc libinfo base._LIB.* base.c_* base.*Handle": (
        "there is no C++ library or GPU to extend; write the operator as an `mx.operator.CustomOp`"
    ),
    "onnx contrib.onnx": "save the model, and convert it with `mxdc export -o model.onnx`; nothing imports ONNX",
    "contrib.quant.* contrib.quantization.* *.intgemm_*": (
        "mxdc runs models that are quantized already; to quantize one, export it to ONNX and use onnxruntime's tools"
    ),
    "contrib.amp.* amp": "leave the model in float32, or call its `cast('float16')`",
    "contrib.tensorrt": "export the model with `mxdc export -o model.onnx`, which TensorRT reads",
    "contrib.svrg_optimization*": "train with `mx.mod.Module` and an ordinary optimizer",
    "contrib.autograd": "use `mx.autograd`",
    "contrib.text": "use GluonNLP's `Vocab` and `embedding`",
    "contrib.tensorboard notebook callback.ProgressBar": "pass a function of your own as the callback",
    "gluon.contrib.estimator": "write the loop with `autograd.record` and `gluon.Trainer`",
    "gluon.contrib.data": "read the files yourself, and put them in a `gluon.data.ArrayDataset`",
    "gluon.model_zoo.vision.[iI]nception*": "use GluonCV's `inception_v3`, or `SymbolBlock.imports`",
    "gluon.data.vision.transforms.* image.imrotate image.random_rotate": "write a function, which `Compose` takes",
    "image.detection image.*Det* image.CreateMultiRandCropAugmenter": (
        "use `mx.io.ImageDetRecordIter`, or GluonCV's data sets and transforms"
    ),
    "io.ImageRecord*": "use `mx.io.ImageRecordIter`, which takes a `dtype`",
    "*Caffe* metric.Torch torch th": "this needs a build of MXNet with that plugin; use MXNet's own layers",
    "kvstore.* kvstore_server": "everything runs in one process; use the kvstore `local` or `device`",
    "model._*kvstore* model._update_params* executor_manager.* module.base_module._* module.executor_group._*": (
        "subclass `mx.mod.Module` instead of copying it; its `_exec_group` has each device's arrays"
    ),
    "module.Python* module.python_module": "subclass `mx.mod.BaseModule`, or write an `mx.operator.CustomOp`",
    "operator.NDArrayOp operator.PythonOp": "write it as an `mx.operator.CustomOp`",
    "optimizer.*": "subclass `mx.optimizer.Optimizer`, with `create_state` and `update`",
    "metric.*": "subclass `mx.metric.EvalMetric`, or wrap a function with `mx.metric.np`",
    "profiler.*": "remove it, and use `mxdc python -m cProfile SCRIPT`",
    "engine": "remove it: it only tunes MXNet's scheduler",
    "log": "use Python's `logging`",
    "rnn.*Conv*": "use the cell of this name in `gluon.contrib.rnn`",
    "ndarray.imdecode": "use `mx.image.imdecode`",
    "test_utils.get_* test_utils.download*": "fetch the files yourself, since the stand-in downloads nothing",
}
_FOR_METHODS = {
    "Block.register_op_hook": "use `register_forward_hook` on a block that is not hybridized",
    "Block.save Block.load": "use `save_parameters` and `load_parameters`, or `export` and `SymbolBlock.imports`",
    "Executor.set_monitor_callback": "bind `symbol.get_internals()` to see every layer's output",
    "Executor.get_optimized_symbol": "use `symbol.optimize_for('fuse')`",
    "BucketingModule.load_dict": "make the module from its `sym_gen`, and call `set_params`",
    "FeedForward.create": "make a `FeedForward`, and call its `fit`",
    "KVStore.set_gradient_compression": "remove it, since no gradient leaves the process",
    "KVStore.broadcast": "call `init`, and then `pull`",
    "EvalMetric.get_config": "keep the arguments that the metric was made with",
    "Initializer.set_verbosity": "remove it, and print the parameters after `initialize`",
    "Optimizer.set_lr_scale": "use `set_lr_mult`",
}
_FOR_OPERATORS = "`mxdc ops` lists the operators; write one from a fork of MXNet as an `mx.operator.CustomOp`"
_FOR_OTHERS = "if MXNet has this name, define it in your own code"

ABSENT_METHODS = {name.partition(".")[2]: name.partition(".")[0] for names in _FOR_METHODS for name in names.split()}


def advice_for(path: str, known: Iterable[str] = ()) -> str:
    """`known` are the names beside it, in case it is misspelt."""
    short = path.removeprefix("mxnet.")
    hint = did_you_mean(path.rpartition(".")[2], (name for name in known if not name.startswith("_")))
    for patterns, advice in (_FOR_NAMES | _FOR_METHODS).items():
        for pattern in patterns.split():
            if fnmatchcase(short, pattern):
                return f"{hint} If not, {advice}" if hint and pattern.endswith(".*") else advice
    advice = _FOR_OPERATORS if short.startswith(("ndarray.", "symbol.")) else _FOR_OTHERS
    return f"{hint} If not, {advice}" if hint and advice != _FOR_OTHERS else hint or advice


class LackingName(AttributeError):
    """The advice is worked out only when it is shown, since `hasattr` discards most of these errors."""

    def __init__(self, path: str, known: Iterable[str] = ()) -> None:
        super().__init__(path)
        self.path = path
        self._known = known

    @property
    def advice(self) -> str:
        return advice_for(self.path, self._known)

    def __str__(self) -> str:
        return f"mxdc's stand-in for MXNet has no `{self.path}`\n   = help: {self.advice}"

    def __reduce__(self) -> tuple[Any, ...]:
        return AttributeError, (str(self),)


# A traceback shows the class that scripts catch.
LackingName.__name__ = LackingName.__qualname__ = "AttributeError"
LackingName.__module__ = "builtins"


def _is_being_imported(name: str) -> bool:
    frame = users_frame(skips_importlib=False)
    if frame.f_code.co_code[frame.f_lasti] != dis.opmap["IMPORT_FROM"]:
        return False
    return any((each.offset, each.argval) == (frame.f_lasti, name) for each in dis.get_instructions(frame.f_code))


def lacking(owner: str, name: str, known: Iterable[str] = ()) -> Exception:
    """`from OWNER import NAME` would replace an AttributeError with a message of its own, so it gets an ImportError."""
    if name.startswith("__"):
        return AttributeError(name)
    error = LackingName(f"{owner}.{name}", known)
    return ImportError(str(error), name=owner) if _is_being_imported(name) else error


class _AbsentMethod:
    def __init__(self, path: str) -> None:
        self._path = path

    def __get__(self, *_: object) -> Any:
        raise LackingName(self._path)


def with_absent_methods(cls: _Class) -> _Class:
    """Make the methods that the table lists for this class say what to use instead."""
    for name, owner in ABSENT_METHODS.items():
        if owner == cls.__name__:
            setattr(cls, name, _AbsentMethod(f"{owner}.{name}"))
    return cls
