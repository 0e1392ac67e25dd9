"""Where MXNet's prediction is wrong. `check`, `repair --inference`, `run` and `export` start here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from mxdc.diagnostics import quoted, warn
from mxdc.hazards.mxnet.build import Build, build_for
from mxdc.hazards.mxnet.fusion import fused_chains
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.runs.options import RunOptions
from mxdc.runs.script_options import script_options


class OutputFault(NamedTuple):
    """`node` is the first whose value is wrong. For a fusion, `chain` holds the nodes that become one."""

    kind: Literal["fusion", "doubled", "norm-axis", "softmax-axis", "lengths", "int8-sum"]
    node: Node
    chain: Sequence[Node] = ()

    @property
    def needs_binding(self) -> bool:
        """Whether it strikes only in a symbol that is bound for inference."""
        return bool(self.chain)


def _fusion_faults(graph: Graph, facts: Facts, minor_release: int) -> Iterator[OutputFault]:
    for chain in fused_chains(graph, facts, minor_release):
        if chain.leaking:
            yield OutputFault("fusion", chain.leaking[0], chain.nodes)
        elif chain.doubled:
            yield OutputFault("doubled", chain.doubled, chain.nodes)
        elif len(chain.nodes) > 1 and chain.nodes[1].op.name == "BatchNorm":
            convolution, norm = (node.op for node in chain.nodes[:2])
            if _normalizes_another_axis(convolution, norm):
                yield OutputFault("norm-axis", chain.nodes[0], chain.nodes)


def _normalizes_another_axis(convolution: Any, norm: Any) -> bool:
    return bool(norm.axis % (len(convolution.kernel) + 2) != 1)


def _kernel_fault(node: Node, facts: Facts, build: Build) -> OutputFault | None:
    op: Any = node.op
    dtypes = [facts.dtypes[entry] for entry in node.inputs]
    if op.name == "SoftmaxOutput" and dtypes[0] == "float32" and not (op.multi_output or op.preserve_shape):
        shape = facts.shapes[node.entry] or ()
        if len(shape) == 4 and shape[1:3] != (1, 1):
            return OutputFault("softmax-axis", node)
    takes_lengths = op.name == "RNN" and op.use_sequence_length and not op.projection_size
    if takes_lengths and dtypes[0] == "float32" and not build.is_release_2:  # Any other RNN on a CPU raises for them.
        return OutputFault("lengths", node)
    if op.name == "_sg_mkldnn_conv" and facts.dtypes[node.entry] == "uint8":
        has_sum = any(inner.op.name == "elemwise_add" for inner in op.subgraphs[0].nodes)
        if has_sum and dtypes[len(op.wiring[0]) - 1] == "int8":
            return OutputFault("int8-sum", node)
    return None


def output_faults(graph: Graph, facts: Facts, build: Build) -> list[OutputFault]:
    """Find the faults of the outermost graph, whatever the executor is. All of them are in oneDNN's code."""
    if not build.onednn:
        return []
    found = [fault for node in graph.nodes if not node.is_variable and (fault := _kernel_fault(node, facts, build))]
    if not build.is_release_2:  # 2.0 fuses nothing unless it is asked to.
        found += _fusion_faults(graph, facts, build.version[1])
    return found


def warn_if_mxnet_differs(graph: Graph, facts: Facts) -> None:
    """Whoever compares our outputs with those in production should hear why they may differ."""
    build = build_for(graph, RunOptions())
    is_gluon = script_options(graph).executor == "gluon"
    faults = [fault for fault in output_faults(graph, facts, build) if not (is_gluon and fault.needs_binding)]
    if faults := [fault for fault in faults if fault.kind != "doubled"]:  # There, MXNet gives no numbers at all.
        how = " when bound for inference" if all(fault.needs_binding for fault in faults) else ""
        names = quoted([fault.node.name for fault in faults], 1)
        message = f"MXNet {build.release} with oneDNN gives other, wrong outputs{how} (at {names}); see `mxdc check`"
        warn("wrong-output", message)
