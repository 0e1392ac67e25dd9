"""What stops a plan from running, found before anything is allocated."""

from __future__ import annotations

import os
from collections.abc import Iterable

from mxdc.diagnostics import MxdcError, byte_size, counted, quoted
from mxdc.ir.graph import Node
from mxdc.ir.shapes import shape_text
from mxdc.ops.backward import Backward
from mxdc.ops.op import Op
from mxdc.ops.special import Unknown
from mxdc.planning.plan import NULL, Plan


def _refusing(path: str, op: Op) -> Iterable[tuple[str, Op]]:
    if op.refusal:
        yield path, op
        return
    for graph in op.subgraphs:
        yield from ((f"{path}/{inner}", node.op) for inner, node in graph.walk() if node.op.refusal)


def refuse_unrunnable(nodes: Iterable[Node]) -> None:
    """Name all the operators among `nodes` that cannot run, at once."""
    found: dict[tuple[str, str], list[str]] = {}
    unknown = False
    for node in nodes:
        for path, op in _refusing(node.name, node.op):
            if isinstance(op, Backward) and op.forward.refusal:
                continue
            unknown |= isinstance(op, Unknown)
            name = op.label if isinstance(op, Unknown) else (op.forward if isinstance(op, Backward) else op).spelling
            found.setdefault((name, str(op.refusal)), []).append(path)
    if found:
        raise MxdcError(
            "cannot-run",
            f"this graph cannot run because of {counted(len(found), 'operator')}",
            labels=[(name, f"{why} ({quoted(paths, 2)})") for (name, why), paths in found.items()],
            notes=["`mxdc infer`, `mxdc viz` and `mxdc backward --plan-only` still work on it"],
            help="define the missing operators in a Python file and pass it with --load FILE.py" if unknown else None,
        )


def available_memory() -> int | None:
    """The most that this process could get, as far as the system tells."""
    bounds = []
    try:
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        import resource

        bounds.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        with open("/sys/fs/cgroup/memory.max", encoding="ascii") as container:
            bounds.append(int(container.read()))
    except (AttributeError, ImportError, OSError, ValueError):
        pass  # each of these exists only on some systems
    return min((bound for bound in bounds if bound > 0), default=None)


def refuse_too_large(plan: Plan) -> None:
    facts = plan.facts
    beside = [node.entry for node in plan.needed_variables()]
    beside += [gradient.entry for gradient in plan.gradients if gradient.req != NULL]
    sizes = {entry: facts.dense_bytes(entry) or 0 for entry in beside if not facts.is_late(entry)}
    needed, available = plan.memory.planned + sum(sizes.values()), available_memory()
    if available is None or needed <= available:
        return
    sizes |= {buffer.entries[0]: buffer.size for buffer in plan.buffers}
    largest = sorted(sizes, key=lambda entry: -sizes[entry])[:5]
    raise MxdcError(
        "out-of-memory",
        f"this run needs {byte_size(needed)} of memory, but at most {byte_size(available)} is available",
        labels=[
            (plan.graph.entry_name(entry), shape_text(facts.shapes[entry]), byte_size(sizes[entry]))
            for entry in largest
        ],
        notes=["`mxdc infer` and `mxdc backward --plan-only` allocate nothing, and still work"],
        help="use a smaller batch or smaller inputs",
    )


def refuse_unless_runnable(plan: Plan) -> None:
    refuse_unrunnable(node for node in plan.graph.nodes if plan.runs[node.index])
    refuse_too_large(plan)
