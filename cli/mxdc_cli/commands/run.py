"""`mxdc run`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.files import save_arrays
from mxdc.api.model import Model
from mxdc.api.run import Runner, activations, best_of, first_non_finite, read_labels, top_classes
from mxdc.api.run import profile as profile_runner
from mxdc.render.profile import measurement_lines
from mxdc.render.table import joined
from mxdc.render.values import guesses_table, values_json, values_table
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, json_option, run_flags, takes_model
from mxdc_cli.progress import stage
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


@click.command("run")
@takes_model
@click.option("--train", is_flag=True, help="Training mode: dropout, and BatchNorm's batch statistics.")
@click.option("--all", "every_node", is_flag=True, help="Give every operator's output, as `mxdc diff` takes them.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N best classes of the first output.")
@click.option("--labels", type=FILE, metavar="FILE", help="Class names for --top, one on each line.")
@click.option("-o", "out", type=Destination(".npz"), metavar="OUT.npz", help="Save the outputs.")
@run_flags
@json_option
def command(
    model: Model,
    train: bool,
    every_node: bool,
    top: int | None,
    labels: str | None,
    out: str | None,
    repeat: int | None,
    check_finite: bool,
    threads: int | None,
    profile: bool,
    seed: int,
    as_json: bool,
) -> int:
    """Compute a model's outputs. Inputs that are not given get random values.

    \b
    Examples:
      mxdc run model-symbol.json --input data=batch.npy -o out.npz
      mxdc run model --input data=photo.jpg --top 5 --labels synset.txt
    """
    runner = Runner(model, train=train, seed=seed, threads=threads, repeats=(repeat or 1) > 1)
    outputs, seconds = best_of(repeat, runner.run, stage)
    values = activations(model, train=train, seed=seed) if every_node else outputs
    problem = first_non_finite(model, train=train, seed=seed) if check_finite else None
    view = screen()
    report: dict[str, Any] = {"outputs": values_json(values), "seconds": seconds}
    sections = [values_table(view, "output", values)]
    if top or labels:
        samples = top_classes(next(iter(outputs.values())), top or 5, read_labels(labels) if labels else None)
        report["top"] = [[guess._asdict() for guess in guesses] for guesses in samples]
        sections.append(guesses_table(view, samples))
    save_arrays(out, values)
    costs = None
    if profile:
        stage("profiling")
        costs = profile_runner(runner, repeat=repeat or 1)
        report["profile"] = costs.to_json()
    if as_json:
        show_json(report)
    else:
        show_lines(joined([*sections, measurement_lines(view, costs, repeat, seconds)]))
    if problem:
        show_diagnostic(problem)
    return FOUND_SOMETHING if problem else 0
