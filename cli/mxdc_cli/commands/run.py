"""`mxdc run`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.infer import SCHEMA
from mxdc.api.run import Runner
from mxdc.model.model import Model
from mxdc.render.table import joined
from mxdc.render.values import values_json, values_table
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, json_option, takes_model
from mxdc_cli.running import best_of, profiled, run_flags, save_arrays, timing_line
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
    outputs, seconds = best_of(repeat, runner.run)
    values = outputs
    problem = None
    if every_node or check_finite:
        from mxdc.api.run import activations, first_non_finite

        values = activations(model, train=train, seed=seed) if every_node else outputs
        problem = first_non_finite(model, train=train, seed=seed) if check_finite else None
    view = screen()
    report = dict[str, Any](schema=SCHEMA, outputs=values_json(values), seconds=seconds)
    sections = [values_table(view, "output", values)]
    if top or labels:
        from mxdc.api.run import read_labels, top_classes

        samples = top_classes(next(iter(outputs.values())), top or 5, read_labels(labels) if labels else None)
        report["top"] = [[guess._asdict() for guess in guesses] for guesses in samples]
        rows = [
            [
                str(index) * (len(samples) > 1 and not rank),
                str(guess.class_index),
                f"{guess.score:.4g}",
                guess.label or "",
            ]
            for index, guesses in enumerate(samples)
            for rank, guess in enumerate(guesses)
        ]
        sections.append(view.table(["sample", "class", "score", "label"], rows, right=[0, 1, 2]))
    save_arrays(out, values)
    if profile:
        report["profile"], lines = profiled(runner, runner.run, repeat)
        sections.append(lines)
    if as_json:
        show_json(report)
    else:
        show_lines(joined([*sections, timing_line(repeat, seconds)]))
    if problem:
        show_diagnostic(problem)
    return FOUND_SOMETHING if problem else 0
