"""A rule of `check` about `Swish`."""

from collections.abc import Iterator

from mxdc import Found, Subject, rule


@rule(
    "linear-swish",
    "warning",
    """
    A Swish has a beta of 0.

    It then only halves its input, so the layers around it collapse into one.
    """,
)
def linear_swish(subject: Subject) -> Iterator[Found]:
    for node in subject.graph.nodes:
        if node.op.name == "Swish" and float(node.op.text.get("beta", 1)) == 0:
            shape = subject.shape(node.inputs[0])
            yield Found([node.name], f"`{node.name}` only halves its {shape} input", "give it a positive beta")
