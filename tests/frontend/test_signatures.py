"""The stand-in against MXNet's recorded modules, signatures and exception classes.

`signatures/known.txt` lists each difference that we accept. One that is not listed fails, and so does one that is gone.
"""

import re
from pathlib import Path

import pytest

from frontend.signatures.compare import faults, find, recorded_parameters
from mxdc.frontend.engine.session import fresh_session

FOLDER = Path(__file__).parent / "signatures"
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
            defaults = {"feval": abs, "name": "sgd"} | defaults
            arguments = [1 if defaults.get(name, ...) is ... else defaults[name] for name in names]
            try:
                find(path)(*arguments, *[None] * 25)
            except TypeError:
                continue

            accepted.append(path)
    assert accepted == []


def test_a_swapped_argument_would_be_noticed():
    assert faults("mxnet.gluon.nn.Dense(units, use_bias=True, activation=None)")[1] == [
        "argument 1 is `activation` for `use_bias`"
    ]
    assert faults("mxnet.gluon.nn.Dense(units, activation=None, use_bias=False)")[1] == [
        "`use_bias` defaults to True for False"
    ]
