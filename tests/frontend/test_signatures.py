"""The stand-in against MXNet's recorded modules, signatures and exception classes.

`signatures/known.txt` lists each difference that we accept. One that is not listed fails, and so does one that is gone.
"""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest

from frontend.signatures.compare import faults, find, recorded_parameters
from mxdc import mxnet as mx
from mxdc.frontend.engine.session import fresh_session

FOLDER = Path(__file__).parent / "signatures"
WITHOUT_EFFECT = ("_since", "use_fused_step", "aggregate_num")  # a clock's reading, and two hints
FROM_NUMPY_2 = [
    *("unique_all", "unique_inverse", "unique_values"),
    *(f"linalg.{name}" for name in ("cross", "diagonal", "outer", "tensordot", "trace", "vecdot")),
]
RELEASES = {1: "1.9.1", 2: "2.0.0b1"}


def lines_of(name):
    return [line for line in (FOLDER / f"{name}.txt").read_text().splitlines() if line and not line.startswith("#")]


def differences():
    """The members of what is absent are not listed again."""
    found = {}
    for api, release in RELEASES.items():
        with fresh_session(api):
            for path, wrong in map(faults, lines_of(release)):
                if wrong and found.get(path.rpartition(".")[0]) != "absent":
                    found.setdefault(path, wrong[0])
    return found


def test_the_differences_are_the_known_ones():
    known = dict(line.split(": ", 1) for line in lines_of("known"))
    if np.__version__.startswith("1."):
        known |= {f"mxnet.numpy.{name}": "absent" for name in FROM_NUMPY_2}
    assert differences() == known


@pytest.mark.parametrize("api", RELEASES)
def test_a_surplus_argument_is_refused(api):
    """Each function and class gets 25 more than MXNet's takes."""
    accepted = []
    with fresh_session(api):
        for line in lines_of(RELEASES[api]):
            path, _, text = line.partition("(")
            is_method = re.search(r"\.[A-Z]\w*\.", path)
            if not text or is_method or "*" in text.replace("**", "") or faults(line)[1] == ["absent"]:
                continue
            names, _, defaults = recorded_parameters(text[:-1])
            defaults = {"feval": abs, "name": "sgd", "data": mx.nd.ones(1)} | defaults
            arguments = [1 if defaults.get(name, ...) is ... else defaults[name] for name in names]
            try:
                find(path)(*arguments, *[0] * 25)
            except (TypeError, mx.MXNetError):
                continue

            accepted.append(path)
    assert accepted == []


def state_of(api, cls, *args, **keywords):
    """What a new instance holds in plain fields, or the class of the error."""
    with fresh_session(api):
        try:
            fields = vars(cls(*args, **keywords))
        except Exception as error:
            return type(error)
    return {name: value for name, value in fields.items() if is_plain(value) and name not in WITHOUT_EFFECT}


def is_plain(value):
    if isinstance(value, dict | tuple | list):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | None)


@pytest.mark.parametrize("api", RELEASES)
def test_classes_that_hide_their_signature_behave_as_if_they_had_mxnets(api):
    """Many take `*args`. MXNet's defaults must change nothing, and its order must mean what its keywords mean."""
    wrong = {}
    for line in lines_of(RELEASES[api]):
        path, _, text = line.partition("(")
        if not re.fullmatch(r"[a-z_.]+\.[A-Z]\w*", path) or faults(line)[1]:
            continue
        names, _, defaults = recorded_parameters(text[:-1])
        names = list(takewhile(lambda name: defaults.get(name) is not ..., names))  # noqa: B023
        required = [3 for name in names if name not in defaults]
        usual = {name: defaults.get(name, 3) for name in names}
        varied = {name: varied_value(value, place) for place, (name, value) in enumerate(usual.items())}
        cls = find(path)
        if state_of(api, cls, *required) != state_of(api, cls, *usual.values()):
            wrong[path] = "defaults"
        if state_of(api, cls, *varied.values()) != state_of(api, cls, **varied):
            wrong[path] = "order"
    assert not wrong, str(wrong)


def varied_value(value, place):
    if isinstance(value, bool):
        return value ^ (place % 2 == 0)
    return value * 0.5 + place / 100 if isinstance(value, float) else value


def test_a_swapped_argument_would_be_noticed():
    assert faults("mxnet.gluon.nn.Dense(units, use_bias=True, activation=None)")[1] == [
        "argument 1 is `activation` for `use_bias`"
    ]
    assert faults("mxnet.gluon.nn.Dense(units, activation=None, use_bias=False)")[1] == [
        "`use_bias` defaults to True for False"
    ]
