"""Why an entry has its req, in words."""

from __future__ import annotations

from mxdc.diagnostics import quoted
from mxdc.planning.plan import ADD, INPLACE, NULL, Plan


class Reasons:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.owners = {gradient.entry: gradient for gradient in plan.gradients}
        self.heads = set(plan.graph.heads)

    def __call__(self, entry: int) -> str:
        """Such as "write: the gradient of `b` is null, but `sin0_backward` reads this entry"."""
        plan = self.plan
        graph = self.plan.graph
        req = self.plan.reqs[entry]
        if req == NULL:
            return f"null: {self._why_null(entry)}"
        why = self._why_needed(entry)
        if req == INPLACE:
            source = graph.entry_name(plan.shares[entry])
            is_view = graph.producers[entry].op.view
            how = (
                f"it is `{source}` under another name"
                if is_view
                else f"it overwrites `{source}`, which nothing reads later"
            )
            return f"inplace: {why}; {how}"
        return f"{'given' if graph.producers[entry].is_variable else req}: {why}"

    def _why_null(self, entry: int) -> str:
        graph = self.plan.graph
        skipped = dict.fromkeys(node.name for node in graph.readers[entry])
        readers = "no node reads this entry"
        if skipped:
            readers = f"its only {'reader' if len(skipped) == 1 else 'readers'}, {quoted(skipped, 3)}, "
            readers += "does not need it" if len(skipped) == 1 else "do not need it"
        owner = self.owners.get(entry)
        return f"the gradient of `{owner.variable.name}` is null, and {readers}" if owner else readers

    def _why_needed(self, entry: int) -> str:
        plan = self.plan
        owner = self.owners.get(entry)
        readers = dict.fromkeys(node.name for node in plan.graph.readers[entry] if plan.runs[node.index])
        read = f"{quoted(readers, 3)} {'reads' if len(readers) == 1 else 'read'} this entry"
        if owner is None:
            if entry in self.heads:
                return "it is an output of the graph" + (f", and {read}" if readers else "")
            return read if readers else "it updates an auxiliary state"
        whose = f"the gradient of `{owner.variable.name}`"
        if owner.req == NULL:
            return f"{whose} is null, but {read}"
        if owner.direct:
            return f"it is {whose}, whose req is {owner.req}" + (f", and {read} too" if readers else "")
        handed = f"{'added to' if owner.req == ADD else 'copied into'} the caller's buffer"
        if plan.graph.producers[entry].is_variable:
            return f"this head gradient is also {whose}, and is {handed}"
        if owner.stype != plan.facts.stypes[entry]:
            return f"it is {whose}, and is converted to {owner.stype} after that"
        return f"{whose} is add, but {read} and must not see the old value, so it is {handed} separately"
