"""`mxdc run`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.files import save_arrays
from mxdc.api.model import at_once
from mxdc.api.run import Runner, activations, best_of, first_non_finite, read_labels, top_classes
from mxdc.api.run import profile as profile_runner
from mxdc.api.samples import OpenedInputs, run_samples, takes_rows
from mxdc.diagnostics import MxdcError
from mxdc.render.profile import measurement_lines
from mxdc.render.samples import sample_lines
from mxdc.render.table import joined
from mxdc.render.values import guesses_table, values_json, values_table
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, json_option, run_flags, takes_samples
from mxdc_cli.progress import stage
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


@click.command("run")
@takes_samples
@click.option("--train", is_flag=True, help="Training mode: dropout, and BatchNorm's batch statistics.")
@click.option("--all", "every_node", is_flag=True, help="Give every operator's output, as `mxdc diff` takes them.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N best classes of the first output.")
@click.option("--labels", type=FILE, metavar="FILE", help="Class names for --top, one on each line.")
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Go through the samples N at a time.")
@click.option(
    "-o",
    "out",
    type=Destination(".npz", ".csv", ".jsonl", implied=True),
    metavar="OUT.npz",
    help="Save the outputs; as .csv or .jsonl, with a row for each sample.",
)
@run_flags
@json_option
def command(
    inputs: OpenedInputs,
    train: bool,
    every_node: bool,
    top: int | None,
    labels: str | None,
    batch_size: int | None,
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
      mxdc run model --input data=photos/ --resize 224 --top 5 -o results.csv
    """
    top = top or (5 if labels else None)
    class_names = read_labels(labels) if labels else None
    needs_one_batch = every_node or repeat or check_finite or profile
    needs_samples = batch_size or takes_rows(out)
    if needs_one_batch and needs_samples:
        message = "--all, --repeat, --check-finite and --profile look at one batch"
        raise MxdcError("usage", message, help="leave out --batch-size, and write to an .npz file")
    if needs_samples or (inputs.sources and not needs_one_batch):
        result = run_samples(
            inputs,
            out,
            batch_size=batch_size,
            top=top,
            labels=class_names,
            train=train,
            seed=seed,
            threads=threads,
            progress=stage,
        )
        if as_json:
            show_json(result.to_json())
        else:
            show_lines(sample_lines(screen(), result, out))
        return 0
    model = at_once(inputs)
    runner = Runner(model, train=train, seed=seed, threads=threads, repeats=(repeat or 1) > 1)
    outputs, seconds = best_of(repeat, runner.run, stage)
    values = activations(model, train=train, seed=seed) if every_node else outputs
    problem = first_non_finite(model, train=train, seed=seed) if check_finite else None
    view = screen()
    report: dict[str, Any] = {"outputs": values_json(values), "seconds": seconds}
    sections = [values_table(view, "output", values)]
    if top:
        samples = top_classes(next(iter(outputs.values())), top, class_names)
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
