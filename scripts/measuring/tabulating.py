"""From the verdicts on an operator's forms to its line of the table."""

from typing import NamedTuple

from mxdc.hazards.mxnet.conditions import CONDITIONS
from mxdc.hazards.mxnet.measured import input_name

# One form is enough to show that a kernel offers to work in place. The other quirks spare a graph, so all must.
SHOWN_BY_ANY = ("in place",)


class Trial(NamedTuple):
    bench: object
    verdict: object
    without_onednn: set  # the faults there

    def effects(self, onednn):
        """By (when, input, other input)."""
        op = self.bench.op
        faults = self.verdict.faults if onednn else self.without_onednn
        return {(each.when, input_name(op, each.slot), input_name(op, each.other)): each.effect for each in faults}

    def could_show(self, onednn, when, *names):
        """A gradient that is always wrong hides how it treats the reqs."""
        present = {"", *(input_name(self.bench.op, slot) for slot in self.bench.slots)}
        is_hidden = when != "always" and ("always", names[0], "") in self.effects(onednn)
        return present.issuperset(names) and not is_hidden


def _builds(key, faulty, onednn):
    if not onednn:
        return "plain"
    return "all" if any(key in trial.effects(onednn=False) for trial in faulty) else "onednn"


def _rows(name, key, trials, onednn):
    """One row for each condition that a faulty form meets, and one for the faulty forms that meet none."""
    trials = [trial for trial in trials if trial.could_show(onednn, *key)]
    if not onednn:  # those that are faulty with it too have their rows
        trials = [trial for trial in trials if key not in trial.effects(onednn=True)]
    fitting = [label for label, each in CONDITIONS.items() if name in each.operators and each.when == key[0]]
    for label in [*fitting, ""]:
        meeting = [trial for trial in trials if not label or CONDITIONS[label].holds(trial.bench.use)]
        faulty = [trial for trial in meeting if key in trial.effects(onednn)]
        if faulty:
            effects = {trial.effects(onednn)[key] for trial in faulty}
            effect = effects.pop() if len(effects) == 1 else "wrong"
            yield (key[0], effect, *key[1:], label, _builds(key, faulty, onednn)), [len(faulty), len(meeting)]
            trials = [trial for trial in trials if not any(trial is each for each in meeting)]


def _habits(trials):
    shown = {}
    for trial in trials:
        for quirk, slot in trial.verdict.asked:
            key = quirk, input_name(trial.bench.op, slot)
            shown.setdefault(key, []).append((quirk, slot) in trial.verdict.quirks)
    quirks = {}
    for (quirk, name), answers in sorted(shown.items()):
        if any(answers) if quirk in SHOWN_BY_ANY else all(answers):
            quirks.setdefault(quirk, []).append(name)
    return quirks


def table_line(name, trials_by_release):
    seen = {}
    for release, trials in trials_by_release.items():
        for onednn in (True, False):
            for key in sorted({key for trial in trials for key in trial.effects(onednn)}):
                for row, counts in _rows(name, key, trials, onednn):
                    seen.setdefault(row, {})[release] = counts
    fields = ("when", "effect", "input", "other", "condition", "builds")
    line = {
        "op": name,
        "forms": {release: len(trials) for release, trials in trials_by_release.items()},
        "kernel_faults": [dict(zip(fields, row, strict=True), seen=counts) for row, counts in seen.items()],
        "quirks": _habits(next(iter(trials_by_release.values()))),
    }
    return {key: value for key, value in line.items() if value}
