"""Long and repetitive graphs differ only where they do."""

import pytest

import mxdc
from support.graphs import Sketch


def stack(layers, after):
    """`after` gives, by layer, an operator that follows it."""
    s = Sketch()
    x = s.var("data")
    for index in range(layers):
        x = s.add("tanh", s.add("sin", x, name=f"s{index}"), name=f"t{index}")
        if index in after:
            x = s.add(after[index], x, name=f"extra{index}")
    return s.model()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({0: "exp", 2998: "exp"}, {}, [("missing", "extra0"), ("missing", "extra2998")]),
        ({3: "exp"}, {2990: "abs"}, [("missing", "extra3"), ("missing", "extra2990")]),
        ({3: "exp", 2990: "exp"}, {3: "abs", 2990: "abs"}, [("operator", "extra3"), ("operator", "extra2990")]),
        (dict.fromkeys(range(3000), "exp"), {}, [("missing", f"extra{index}") for index in range(3000)]),
    ],
    ids=["inserted", "as long as the other", "replaced", "in every layer"],
)
def test_only_the_edits_are_listed(first, second, expected):
    found = mxdc.diff(stack(3000, first), stack(3000, second)).differences
    assert [(each.kind, each.name) for each in found] == expected
