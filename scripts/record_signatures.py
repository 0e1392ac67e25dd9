"""Records MXNet's public modules, names, signatures and exception classes, which the stand-in is held against.

    PYTHON_WITH_MXNET scripts/record_signatures.py tests/frontend/signatures/RELEASE.txt

Each line is `module NAME`, `error NAME BASE`, or `NAME(PARAMETERS)`. A default that is no literal is written `...`.
"""

import ast
import enum
import inspect
import re
import sys

import mxnet

MODULES = """
    mxnet mxnet.autograd mxnet.callback mxnet.context mxnet.error mxnet.executor mxnet.image mxnet.initializer
    mxnet.io mxnet.kvstore mxnet.lr_scheduler mxnet.metric mxnet.model mxnet.module mxnet.name mxnet.operator
    mxnet.optimizer mxnet.random mxnet.recordio mxnet.registry mxnet.rnn mxnet.runtime mxnet.util mxnet.visualization
    mxnet.ndarray mxnet.ndarray.contrib mxnet.ndarray.random mxnet.ndarray.sparse mxnet.ndarray.linalg mxnet.symbol
    mxnet.symbol.contrib mxnet.symbol.random mxnet.numpy mxnet.numpy.linalg mxnet.numpy.random mxnet.numpy_extension
    mxnet.gluon mxnet.gluon.contrib.cnn mxnet.gluon.contrib.nn mxnet.gluon.contrib.rnn mxnet.gluon.data
    mxnet.gluon.data.vision mxnet.gluon.data.vision.transforms mxnet.gluon.loss mxnet.gluon.metric
    mxnet.gluon.model_zoo.vision mxnet.gluon.nn mxnet.gluon.rnn mxnet.gluon.utils
"""
_NOT_PUBLIC = ("mxnet.base", "mxnet._", "mxnet.numpy.fallback", "mxnet.ndarray_doc", "mxnet.symbol_doc")


def default_text(value):
    try:
        is_literal = not isinstance(value, enum.Enum) and ast.literal_eval(repr(value)) == value
    except (ValueError, SyntaxError):
        return "..."
    is_path = isinstance(value, str) and ".mxnet" in value
    return repr(value) if is_literal and not is_path else "..."


def parameters_text(function):
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        text = str(parameter.replace(default=parameter.empty, annotation=parameter.empty))
        parts.append(text if parameter.default is parameter.empty else f"{text}={default_text(parameter.default)}")
    return ", ".join(part for part in parts if part != "self")


def is_generated(function):
    """Operators' functions, whose attributes the operators' own recordings cover."""
    return inspect.unwrap(function).__code__.co_filename == "<string>" or "gen_" in function.__module__


def class_lines(path, cls):
    if issubclass(cls, Exception):
        yield f"error {path} {cls.__bases__[0].__name__}"
        return
    if inspect.isfunction(cls.__init__):
        yield f"{path}({parameters_text(cls.__init__)})"
    for name in sorted(vars(cls)):
        method = getattr(cls, name, None)
        is_inherited = (
            any(inspect.unwrap(method) is inspect.unwrap(getattr(base, name, None)) for base in cls.__bases__)
            if inspect.isfunction(method)
            else True
        )
        if not (name.startswith("_") or is_inherited or name in ("hybrid_forward", "forward")):
            yield f"{path}.{name}({parameters_text(method)})"


def module_lines(path, module, seen):
    yield f"module {path}"
    for name, value in sorted(vars(module).items()):
        home = getattr(value, "__module__", None) or ""
        if name.startswith("_") or not home.startswith("mxnet") or home.startswith(_NOT_PUBLIC):
            continue
        belongs = home.startswith(path) or name in getattr(module, "__all__", ()) or path == "mxnet.random"
        if not belongs or (inspect.isclass(value) and value in seen):
            continue
        if re.fullmatch(re.escape(path) + r"\.[a-z_]+", home) and home in sys.modules:
            yield f"module {home}"
        if inspect.isclass(value):
            seen.add(value)
            yield from class_lines(f"{path}.{name}", value)
        elif inspect.isfunction(value) and not is_generated(value):
            yield f"{path}.{name}({parameters_text(value)})"


def main(target):
    lines = []
    seen = set()
    for path in MODULES.split():
        if path in sys.modules:
            lines += module_lines(path, sys.modules[path], seen)
    with open(target, "w") as file:
        print(f"# Recorded from MXNet {mxnet.__version__} by scripts/record_signatures.py", file=file)
        print(*dict.fromkeys(lines), sep="\n", file=file)


if __name__ == "__main__":
    main(sys.argv[1])
