"""What `mxdc check` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from mxdc.diagnostics import counted, quoted
from mxdc.hazards.coverage import CheckReport, Coverage
from mxdc.hazards.rule import Finding, Rule
from mxdc.render.table import Screen, joined

_STYLES = {"error": "red", "warning": "yellow", "note": "dim"}
_MOST_PER_RULE = 10


def finding_lines(screen: Screen, finding: Finding) -> list[str]:
    title = f"{finding.severity}[{finding.rule}]"
    lines = screen.paragraph(f"{title}: {finding.message}", rest="  ")
    lines[0] = screen.paint(title, _STYLES[finding.severity]) + lines[0][len(title) :]
    lines += screen.paragraph(finding.help or "", "  = help: ")
    if finding.upstream:
        lines.append(f"  = see: https://github.com/apache/mxnet/issues/{finding.upstream}")
    return lines


def coverage_text(coverage: Coverage) -> str:
    reqs = [
        f"{req} for {quoted(names) if len(names) <= 3 else counted(len(names), 'variable')}"
        for req, names in coverage.reqs.items()
    ]
    text = (
        f"This holds for a hybridized block in MXNet {coverage.release} on a CPU, under {coverage.alloc} allocation, "
        f"in {coverage.mode} mode, with the req {'; '.join(reqs) or 'of no variable'}."
    )
    if coverage.not_measured:
        text += f" The backward of {quoted(coverage.not_measured, 6)} was never measured."
    return text


def findings_lines(screen: Screen, report: CheckReport) -> list[str]:
    seen = Counter[str]()
    sections = []
    for finding in report.findings:
        seen[finding.rule] += 1
        if seen[finding.rule] <= _MOST_PER_RULE:
            sections.append(finding_lines(screen, finding))
    more = [
        f"{count - _MOST_PER_RULE:,} more of {name}; --json lists all."
        for name, count in seen.items()
        if count > _MOST_PER_RULE
    ]
    counts = Counter[str](finding.severity for finding in report.findings)
    summary = ", ".join(counted(counts[severity], severity) for severity in _STYLES) + "."
    if report.findings:
        summary += " `mxdc check --explain RULE` says more."
    return joined([*sections, more, screen.paragraph(summary) + screen.paragraph(coverage_text(report.coverage))])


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
