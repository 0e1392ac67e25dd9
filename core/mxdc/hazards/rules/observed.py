"""The rules under which `--mxnet` reports what it saw. They find nothing in a graph alone."""

from __future__ import annotations

from mxdc.hazards.rule import rule

# The rules whose predictions a run in MXNet tests.
OUTPUT_RULES = ("wrong-output",)
RAISING_RULES = ("backward-raises", "inlined-head")
GRADIENT_RULES = (
    *RAISING_RULES,
    "add-ignored",
    "add-shared",
    "backward-mode",
    "head-alias",
    "long-sum",
    "lost-state",
    "null-shared",
    "predict-max-pool",
    "stale-branch",
    "unwritten-gradient",
    "wrong-gradient",
)
_EXPLANATIONS = {
    "observed-output": """
    Your MXNet predicted other outputs than mxdc, on the same weights and inputs.

    1.x binds the symbol for inference, unless the executor is gluon. A difference counts if it is past the tolerance
    of `export --verify`, and also five times as large as what rounding does to mxdc's own result.
    """,
    "observed-gradient": """
    Your MXNet computed other gradients than mxdc, on the same weights, inputs and reqs.

    It trains, validates and trains again, into buffers that hold other numbers. A difference counts if it is past 1%,
    and also five times as large as what rounding does to mxdc's own gradients.
    """,
    "observed-failure": """
    Your MXNet raised, crashed or ran out of time on this model.

    The finding quotes what it said. An old release may simply lack an operator.
    """,
}
_EXAMPLE = """
    Example:
        mxdc check model --mxnet /opt/serving/bin/python
    """

for _name, _explanation in _EXPLANATIONS.items():
    rule(_name, "error", _explanation.rstrip(" ") + _EXAMPLE)(lambda subject: ())
