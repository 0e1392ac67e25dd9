"""What stops a plan from running, found before anything is allocated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from mxdc.diagnostics import MxdcError, byte_size, counted, quoted
from mxdc.ir.graph import Node
from mxdc.ir.shapes import shape_text
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.planning.plan import NULL, Plan
from mxdc.planning.planner import make_plan

_SMALLER = "use a smaller batch or smaller inputs"
_USABLE = 0.8  # of the memory; the rest is for the interpreter and the kernels' workspace
_ALWAYS_FITS = 1 << 26  # bytes; less than Python and numpy take, so the system is not asked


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
            shown = op.forward if isinstance(op, Backward) else op
            name = shown.label if isinstance(shown, Unknown) else shown.spelling
            found.setdefault((name, str(op.refusal)), []).append(path)
    if found:
        raise MxdcError(
            "cannot-run",
            f"this graph cannot run because of {counted(len(found), 'operator')}",
            labels=[(name, f"{why} ({quoted(paths, 2)})") for (name, why), paths in found.items()],
            notes=["`mxdc infer`, `mxdc viz` and `mxdc backward --plan-only` still work on it"],
            help="define the missing operators in a Python file and pass it with --load FILE.py" if unknown else None,
        )


def available_memory() -> int:
    """The most that this process could hold: what is free and what it has already, within its limits."""
    import psutil

    bounds = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    with suppress(ImportError):  # Windows has none
        import resource

        bounds.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max", encoding="ascii") as container:
        bounds.append(int(container.read()))
    return int(min(bound for bound in bounds if bound > 0))


def _fits(needed: int) -> bool:
    return needed <= _ALWAYS_FITS or needed <= available_memory()


def refuse_beyond_memory(
    task: str,
    needed: int,
    help: str = _SMALLER,
    largest: Iterable[Sequence[str]] = (),
) -> None:
    if _fits(needed):
        return
    available = available_memory()
    raise MxdcError(
        "out-of-memory",
        f"{task} needs {byte_size(needed)} of memory, but at most {byte_size(available)} is available",
        labels=[tuple(label) for label in largest],
        notes=["`mxdc infer` and `mxdc backward --plan-only` allocate nothing, and still work"],
        help=help,
    )


def _dense_sizes(plan: Plan, entries: Iterable[int]) -> dict[int, int]:
    return {entry: plan.facts.dense_bytes(entry) or 0 for entry in entries if not plan.facts.is_late(entry)}


def variable_sizes(plan: Plan) -> dict[int, int]:
    return _dense_sizes(plan, (node.entry for node in plan.needed_variables()))


def gradient_sizes(plan: Plan) -> dict[int, int]:
    return _dense_sizes(plan, (gradient.entry for gradient in plan.gradients if gradient.req != NULL))


def run_bytes(plan: Plan) -> int:
    """What one run holds: the plan's buffers, the variables and their gradients."""
    return plan.memory.planned + sum((variable_sizes(plan) | gradient_sizes(plan)).values())


def _largest(plan: Plan) -> Iterable[Sequence[str]]:
    sizes = variable_sizes(plan) | gradient_sizes(plan) | {buffer.entries[0]: buffer.size for buffer in plan.buffers}
    for entry in sorted(sizes, key=lambda entry: -sizes[entry])[:5]:
        yield plan.graph.entry_name(entry), shape_text(plan.facts.shapes[entry]), byte_size(sizes[entry])


def refuse_unless_runnable(plan: Plan) -> None:
    refuse_unrunnable(node for node in plan.graph.nodes if plan.runs[node.index])
    needed = run_bytes(plan)
    if not _fits(needed):
        refuse_beyond_memory("this run", needed, _way_to_fit(plan), _largest(plan))


def _way_to_fit(plan: Plan) -> str:
    if plan.options.reqs is None:
        return _SMALLER
    from mxdc.planning.budget import Search, budget_option

    room = int(available_memory() * _USABLE) - (run_bytes(plan) - plan.memory.planned)
    whole = make_plan(plan.source, plan.facts.of_first(plan.source), plan.options.without_recomputing())
    size = Search(whole).within(room).memory.planned
    if size > room:
        return f"{_SMALLER}; recomputing alone will not do"
    return f"{budget_option(size)} would fit, by computing forward values again; or {_SMALLER}"
