"""How the stand-in differs from a recorded list of MXNet's modules, signatures and exception classes."""

import ast
import inspect
from functools import reduce

from mxdc.frontend import mxnet

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
SYNONYMS = {"device": "ctx", "device_list": "ctx_list"}


def find(path):
    def step(owner, name):
        if inspect.isclass(owner) and not hasattr(owner, name) and "__getattr__" in dir(owner):
            return owner.__getattr__(object.__new__(owner), name)  # arrays look their operators up by name
        return getattr(owner, name)

    return reduce(step, path.split(".")[1:], mxnet)


def recorded_parameters(text):
    """The names that can be given by position, those that cannot, and the defaults that are literals."""
    arguments = ast.parse(f"def f({text}): pass").body[0].args
    names = [each.arg for each in arguments.args]
    keywords = [each.arg for each in arguments.kwonlyargs]
    nodes = dict(zip(reversed(names), reversed(arguments.defaults), strict=False))
    nodes |= {name: node for name, node in zip(keywords, arguments.kw_defaults, strict=True) if node}
    return names, keywords, {name: ast.literal_eval(node) for name, node in nodes.items()}


def same_default(ours, theirs):
    if theirs is Ellipsis or ours is None:  # None leaves the choice to the body, which the recorded values test
        return True
    if isinstance(theirs, tuple | list) and not isinstance(ours, tuple | list):
        return all(each == ours for each in theirs)  # one number for every axis
    return ours == theirs or (not ours and not theirs)


def signature_faults(function, text):
    names, keywords, defaults = recorded_parameters(text)
    ours = {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}
    kinds = {each.kind for each in ours.values()}
    order = [name for name, each in ours.items() if each.kind in POSITIONAL]
    for place, (own, name) in enumerate(zip(order, names, strict=False)):
        if SYNONYMS.get(own, own) != SYNONYMS.get(name, name):
            yield f"argument {place} is `{own}` for `{name}`"
            return
    if len(order) < len(names) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        yield f"no `{names[len(order)]}` by position"
    elif inspect.Parameter.VAR_KEYWORD not in kinds:
        yield from (f"no `{name}`" for name in (*names, *keywords) if name not in ours)
    for name, default in defaults.items():
        if name in ours and not same_default(ours[name].default, default):
            yield f"`{name}` defaults to {ours[name].default!r} for {default!r}".replace(
                "<class 'inspect._empty'>", "nothing"
            )


def faults(line):
    """By the name in the line. A name that the stand-in lacks has the one fault "absent"."""
    kind, *words = line.split()
    path = words[0] if kind in ("module", "error") else line.partition("(")[0]
    try:
        found = find(path)
    except AttributeError:
        return path, ["absent"]
    if kind == "module":
        return path, [] if inspect.ismodule(found) else ["no module"]
    if kind == "error":
        return path, [] if words[1] in [base.__name__ for base in found.__mro__] else [f"no {words[1]}"]
    if inspect.ismethoddescriptor(found):  # one of dict's own
        return path, []
    return path, list(signature_faults(found, line.partition("(")[2][:-1]))
