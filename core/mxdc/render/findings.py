"""What `mxdc check` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from mxdc.diagnostics import counted, quoted
from mxdc.hazards.coverage import CheckReport, Coverage
from mxdc.hazards.mxnet.build import MEASURED_RELEASES, Build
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
    executor = {"gluon": "a hybridized block", "module": "a Module", None: "a hybridized block or a Module"}
    text = (
        f"This holds for {executor[coverage.executor]} in MXNet {coverage.release} on a CPU, "
        f"{'with' if coverage.onednn else 'without'} oneDNN, under {coverage.alloc} allocation, "
        f"in {coverage.mode} mode, with the req {'; '.join(reqs) or 'of no variable'}."
    )
    if Build(coverage.release).version not in [Build(each).version for each in MEASURED_RELEASES]:
        text += f" The rules for gradients were measured in {' and '.join(MEASURED_RELEASES)} only."
    if coverage.observed:
        text += f" Run in your MXNet: {'; '.join(f'{step} {result}' for step, result in coverage.observed.items())}."
    if coverage.not_measured:
        text += f" The backward of {quoted(coverage.not_measured, 6)} was never measured."
    return text


def _is_routine(finding: Finding, coverage: Coverage) -> bool:
    """Nearly every model has these notes, and nobody needs to act on them."""
    if finding.rule == "zero-gradient" and finding.severity == "note":
        return set(finding.nodes) <= set(coverage.inputs)
    return finding.rule == "idle-work"


def findings_lines(screen: Screen, report: CheckReport, everything: bool) -> list[str]:
    findings = [each for each in report.findings if everything or not _is_routine(each, report.coverage)]
    seen = Counter[str]()
    sections = []
    for finding in findings:
        seen[finding.rule] += 1
        if everything or seen[finding.rule] <= _MOST_PER_RULE:
            sections.append(finding_lines(screen, finding))
    more = [
        f"{count - _MOST_PER_RULE:,} more of {name}; --all lists all."
        for name, count in seen.items()
        if count > _MOST_PER_RULE and not everything
    ]
    counts = Counter[str](finding.severity for finding in findings)
    summary = ", ".join(counted(counts[severity], severity) for severity in _STYLES) + "."
    if findings:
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
