"""What `mxdc check` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from mxdc.diagnostics import counted
from mxdc.hazards.rule import Finding, Rule
from mxdc.render.table import Screen, joined

_STYLES = {"error": "red", "warning": "yellow", "note": "dim"}
_MOST_PER_RULE = 10


def _finding_lines(screen: Screen, finding: Finding) -> list[str]:
    title = f"{finding.severity}[{finding.rule}]"
    lines = screen.paragraph(f"{title}: {finding.message}", rest="  ")
    lines[0] = screen.paint(title, _STYLES[finding.severity]) + lines[0][len(title) :]
    lines += screen.paragraph(finding.help or "", "  = help: ")
    if finding.upstream:
        lines.append(f"  = see: https://github.com/apache/mxnet/issues/{finding.upstream}")
    return lines


def findings_lines(screen: Screen, findings: Sequence[Finding]) -> list[str]:
    seen = Counter[str]()
    sections = []
    for finding in findings:
        seen[finding.rule] += 1
        if seen[finding.rule] <= _MOST_PER_RULE:
            sections.append(_finding_lines(screen, finding))
    more = [
        f"{count - _MOST_PER_RULE:,} more of {name}; --json lists all."
        for name, count in seen.items()
        if count > _MOST_PER_RULE
    ]
    counts = Counter(finding.severity for finding in findings)
    summary = ", ".join(counted(counts[severity], severity) for severity in _STYLES) + "."  # type: ignore[index]
    if findings:
        summary += " `mxdc check --explain RULE` says more."
    return joined([*sections, more, screen.paragraph(summary)])


def rule_lines(screen: Screen, rule: Rule) -> list[str]:
    upstream = f", MXNet issue {rule.upstream}" if rule.upstream else ""
    sections = [[screen.paint(rule.name, "bold") + f" ({rule.severity}{upstream})"]]
    for block in rule.explanation.split("\n\n"):
        sections.append(
            block.splitlines() if block.startswith("Example") else screen.paragraph(" ".join(block.split()))
        )
    return joined(sections)


def rules_table(screen: Screen, rules: Iterable[Rule]) -> list[str]:
    return screen.table(
        ["rule", "severity", ""], [[rule.name, rule.severity, rule.explanation.partition("\n")[0]] for rule in rules]
    )
