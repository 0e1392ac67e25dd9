"""A profile as two tables: by operator, and the slowest nodes."""

from __future__ import annotations

from mxdc.render.table import Cell, Screen, Styled, joined
from mxdc.runtime.profile import Cost, Profile

_FIGURES = ("ms", "share", "multiply-adds", "GFLOP/s")


def _count(number: int) -> str:
    for size, unit in ((10**12, "T"), (10**9, "G"), (10**6, "M")):
        if number >= size:
            return f"{number / size:.1f} {unit}"
    return f"{number:,}" if number else ""


def profile_lines(profile: Profile, screen: Screen, most_nodes: int | None = 15) -> list[str]:
    """`most_nodes=None` lists every node."""
    total = profile.total

    def figures(cost: Cost) -> list[str]:
        share = f"{cost.seconds / total.seconds:.0%}" if total.seconds else ""
        rate = "" if cost.gflops is None else f"{cost.gflops:.1f}"
        return [f"{cost.seconds * 1e3:.2f}", share, _count(cost.multiply_adds), rate]

    by_operator: list[list[Cell]] = [[cost.op, str(cost.nodes), *figures(cost)] for cost in profile.operators]
    by_operator.append([Styled(text, "bold") for text in ("total", str(total.nodes), *figures(total))])
    slowest = sorted(profile.nodes, key=lambda cost: -cost.seconds)[:most_nodes]
    by_node = [[cost.name, *figures(cost), cost.op] for cost in slowest]
    lines = screen.table(["operator", "nodes", *_FIGURES], by_operator, right=range(1, 6))
    lines += ["", *screen.table(["node", *_FIGURES, "operator"], by_node, right=range(1, 5))]
    if len(slowest) < total.nodes:
        lines += screen.paragraph(
            f"These are the slowest {len(slowest)} of {total.nodes:,} nodes; --json has all.", style="dim"
        )
    return lines


def measurement_lines(screen: Screen, profile: Profile | None, repeat: int | None, seconds: float) -> list[str]:
    """What --profile and --repeat add to a command's output."""
    tables = profile_lines(profile, screen) if profile else []
    timing = [f"Best of {repeat}: {seconds * 1000:,.3f} ms"] if repeat else []
    return joined([tables, timing])
