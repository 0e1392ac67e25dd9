"""`mxdc run`."""

from __future__ import annotations

from typing import Any

import click

from mxdc import Samples, report_run, run_samples
from mxdc.diagnostics import MxdcError
from mxdc.render.profile import measurement_lines
from mxdc.render.samples import sample_lines
from mxdc.render.table import joined
from mxdc.render.values import guesses_table, values_table
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, Assignment, force_option, json_option, run_flags, takes_samples
from mxdc_cli.progress import stage
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


@click.command("run")
@takes_samples
@click.option("--train", is_flag=True, help="Training mode: dropout, and BatchNorm's batch statistics.")
@click.option("--all", "every_node", is_flag=True, help="Give every operator's output, as `mxdc diff` takes them.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N best classes of the first output.")
@click.option("--labels", type=FILE, metavar="FILE", help="Class names for --top, one on each line.")
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Go through the samples N at a time.")
@click.option("--backend", metavar="NAME", help="The engine: numpy (the default) or onnxruntime.")
@click.option(
    "--option",
    "options",
    multiple=True,
    type=Assignment("KEY=VALUE", from_left=True),
    help="For the backend, such as providers=CUDAExecutionProvider.",
)
@click.option(
    "-o",
    "out",
    type=Destination(".npz", ".csv", ".jsonl", implied=True),
    metavar="OUT.npz",
    help="Save the outputs; as .csv or .jsonl, with a row for each sample.",
)
@force_option
@run_flags
@json_option
def command(
    inputs: Samples,
    train: bool,
    every_node: bool,
    top: int | None,
    labels: str | None,
    batch_size: int | None,
    backend: str | None,
    options: tuple[tuple[str, str], ...],
    out: str | None,
    force: bool,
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
      mxdc run model --input data=cat.jpg --top 5 --labels synset.txt
      mxdc run model --input data=images/ --resize 224 --top 5 -o results.csv
    """
    top = top or (5 if labels else None)
    needs_one_batch = every_node or repeat or check_finite or profile
    needs_samples = batch_size or (out or "").lower().endswith((".csv", ".jsonl"))
    if needs_one_batch and needs_samples:
        message = "--all, --repeat, --check-finite and --profile look at one batch"
        raise MxdcError("usage", message, help="leave out --batch-size, and write to an .npz file")
    common: dict[str, Any] = {"top": top, "labels": labels, "train": train, "seed": seed, "threads": threads}
    common |= {"backend": backend, "backend_options": dict(options)}
    if needs_samples or (inputs.is_streamed and not needs_one_batch):
        summary = run_samples(inputs, out, batch_size=batch_size, force=force, on_stage=stage, **common)
        if as_json:
            show_json(summary.to_json())
        else:
            show_lines(sample_lines(screen(), summary, out))
        return 0
    model = inputs.as_one_batch()
    report = report_run(
        model,
        out,
        every_node=every_node,
        repeat=repeat,
        check_finite=check_finite,
        with_profile=profile,
        force=force,
        on_stage=stage,
        **common,
    )
    if as_json:
        show_json(report.to_json())
    else:
        view = screen()
        guesses = guesses_table(view, report.top) if top else []
        measurements = measurement_lines(view, report.profile, repeat, report.seconds)
        show_lines(joined([values_table(view, "output", report.values), guesses, measurements]))
    if report.non_finite:
        show_diagnostic(report.non_finite)
    return FOUND_SOMETHING if report.non_finite else 0
