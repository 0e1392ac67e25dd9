"""Messages for a model that lacks something, with the command that supplies it."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.api.model import Model
from mxdc.diagnostics import MxdcError, quoted
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ir.shapes import is_known


def missing_shapes(model: Model, facts: Facts) -> MxdcError:
    names = [node.name for node in model._graph.variables if not is_known(facts.shapes[node.entry])]
    return MxdcError("missing-shape", f"the shape of {quoted(names)} is not known")


def missing_weights(model: Model, facts: Facts, lacking: Sequence[Node]) -> MxdcError:
    return MxdcError("missing-weight", f"{model._weights_source} lacks {quoted(node.name for node in lacking)}")
