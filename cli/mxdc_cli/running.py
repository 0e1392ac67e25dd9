"""What `run` and `backward` share: their options, repeated timing, and saving arrays."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mxdc.formats.writing import write_file
from mxdc_cli.options import option_group, seed_option
from mxdc_cli.progress import stage
from mxdc_cli.terminal import screen

if TYPE_CHECKING:
    from mxdc.api.run import Runner

Result = TypeVar("Result")

run_flags = option_group(
    click.option(
        "--repeat", type=click.IntRange(1), metavar="N", help="Plan once, execute N times, and report the best time."
    ),
    click.option("--check-finite", is_flag=True, help="Name the first node that makes a NaN or an infinity; exit 1."),
    click.option("--threads", type=int, metavar="N", help="Default: the cores available."),
    click.option("--profile", is_flag=True, help="Show time, multiply-adds and GFLOP/s by node and by operator."),
    seed_option,
)


def best_of(repeat: int | None, call: Callable[[], Result]) -> tuple[Result, float]:
    """The last result, and the best time in seconds."""
    times = []
    for index in range(repeat or 1):
        stage(f"run {index + 1} of {repeat}" if repeat else "running")
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return result, min(times)


def timing_line(repeat: int | None, seconds: float) -> list[str]:
    return [f"Best of {repeat}: {seconds * 1000:,.3f} ms"] if repeat else []


def profiled(runner: Runner, call: Callable[[], object], repeat: int | None) -> tuple[dict[str, Any], list[str]]:
    """The profile of `call`, as JSON and as text."""
    from mxdc.api.run import profile
    from mxdc.render.profile import profile_lines

    stage("profiling")
    measured = profile(runner, call, repeat or 1)
    return measured.to_json(), profile_lines(measured, screen())


def save_arrays(path: str | None, arrays: Mapping[str, Any]) -> None:
    if path is not None:
        from mxdc.formats.npz import write_npz

        write_file(path, lambda file: write_npz(file, arrays))
