"""`run` and `backward`: a model's outputs and gradients, once or many times."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mxdc.arrays import Array, Sparse
from mxdc.diagnostics import Diagnostic, MxdcError
from mxdc.formats.files import PathLike
from mxdc.formats.guard import Output
from mxdc.formats.result_rows import guess_json
from mxdc.model.model import Model
from mxdc.model.names import distinct
from mxdc.passes.backends.engines import engine_named
from mxdc.runs.frozen import warn_of_frozen
from mxdc.runs.planning import forward_plan, prediction_of
from mxdc.runs.runner import ModelRunner
from mxdc.runs.timing import OnStage
from mxdc.runs.timing import best_of as best_of
from mxdc.runtime.profile import Profile
from mxdc.samples.top_classes import Guess, class_names
from mxdc.samples.top_classes import top_classes as top_classes

if TYPE_CHECKING:
    from mxdc.api.backward import BackwardPlan


class Runner:
    """Plans once and runs many times. From a `Model` it has `run`; from a `BackwardPlan` also `backward`.

    Results live in buffers that the next call may overwrite: copy what you keep. A sparse result has
    `data`, `indices` and `to_dense()`.

    A runner of a `Model` lays the weights out once, so pass a changed weight in `inputs` and never change its array
    in place. `repeats=False` skips that, for a single call. `threads` defaults to the cores available.

    With `backend="onnxruntime"`, that engine runs the nodes of a prediction that export to ONNX. The one key of
    `backend_options` is `providers`, a list of its execution providers.
    """

    def __init__(
        self,
        source: Model | BackwardPlan,
        *,
        train: bool = False,
        seed: int = 0,
        threads: int | None = None,
        repeats: bool = True,
        backend: str | None = None,
        backend_options: Mapping[str, object] | None = None,
    ) -> None:
        engine = engine_named(backend, backend_options)
        planned = prediction_of(source.inner, train) if isinstance(source, Model) else source.inner
        if isinstance(source, Model):
            warn_of_frozen(source.inner, [train])
        self.inner = ModelRunner(planned, seed, threads, repeats, engine)  # for mxdc's own packages

    @property
    def placement(self) -> dict[str, list[str]]:
        """The names of the operator nodes that each engine runs, for the latest inputs."""
        return self.inner.placement()

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Array]:
        """The outputs by name. `inputs` replace the model's values from this call on, and may have other shapes."""
        return self.inner.run(inputs)

    def backward(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        head_grads: Sequence[Any] | None = None,
        initial_grads: Mapping[str, Any] | None = None,
    ) -> dict[str, Array]:
        """Run forward and backward; the gradient of each variable whose req is not null, by name.

        `head_grads` has one array for each output (default: ones); `initial_grads` is what req add adds to.
        """
        return self.inner.backward(inputs, head_grads, initial_grads)


def run(model: Model, *, train: bool = False, seed: int = 0, threads: int | None = None) -> dict[str, Array]:
    """The model's outputs by name. Variables without a value get random ones, drawn from `seed`."""
    outputs = Runner(model, train=train, seed=seed, threads=threads, repeats=False).run()
    return {name: value if isinstance(value, Sparse) else value.copy() for name, value in outputs.items()}


def backward(
    plan: BackwardPlan,
    *,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> dict[str, Array]:
    """Run a plan once; see `Runner.backward`."""
    runner = Runner(plan, seed=seed, threads=threads, repeats=False)
    return runner.backward(head_grads=head_grads, initial_grads=initial_grads)


def profile(runner: Runner, call: Callable[[], object] | None = None, repeat: int = 1) -> Profile:
    """Each node's best time over `repeat` calls. `call` runs the runner once; by default with no arguments."""
    return runner.inner.profile(call, repeat)


def activations(model: Model, *, train: bool = False, seed: int = 0) -> dict[str, Array]:
    """The outputs of every operator by name, dense and in graph order."""
    from mxdc.compare.survey import layer_values

    values = layer_values(model.inner, seed, train=train)
    return dict(zip(distinct(map(model.graph.entry_name, values)), values.values(), strict=True))


def first_non_finite(
    source: Model | BackwardPlan,
    *,
    train: bool = False,
    seed: int = 0,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
) -> Diagnostic | None:
    """Trace a NaN or an infinity in an output, or in a plan's gradients, back to the node that made it."""
    from mxdc.runs.non_finite import find_non_finite

    if isinstance(source, Model):
        return find_non_finite(source.inner, forward_plan(source.inner, train), seed, head_grads, initial_grads)
    return find_non_finite(source.inner.model, source.inner.plan, seed, head_grads, initial_grads)


class RunReport(NamedTuple):
    """What `report_run` found. `seconds` is the best time of one call."""

    values: dict[str, Array]
    seconds: float
    top: list[list[Guess]]
    profile: Profile | None
    non_finite: Diagnostic | None
    placement: Mapping[str, Sequence[str]] = {}  # see `Runner.placement`; empty unless a backend was asked for

    def to_json(self) -> dict[str, Any]:
        from mxdc.render.values import values_json

        report: dict[str, Any] = {"outputs": values_json(self.values), "seconds": self.seconds}
        if self.top:
            report["top"] = [list(map(guess_json, guesses)) for guesses in self.top]
        if self.profile:
            report["profile"] = self.profile.to_json()
        if self.placement:
            report["placement"] = self.placement
        return report


def report_run(
    model: Model,
    path: PathLike | None = None,
    *,
    every_node: bool = False,
    top: int | None = None,
    labels: PathLike | Sequence[str] | None = None,
    repeat: int | None = None,
    check_finite: bool = False,
    with_profile: bool = False,
    train: bool = False,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    on_stage: OnStage = lambda text, done=0, total=None: None,
    backend: str | None = None,
    backend_options: Mapping[str, object] | None = None,
) -> RunReport:
    """Run one batch as `mxdc run` does, and save the outputs, or every node's, to an `.npz` file."""
    from mxdc.formats.npz import write_npz
    from mxdc.hazards.find.output_faults import warn_if_mxnet_differs

    if engine_named(backend, backend_options) and (every_node or check_finite):
        message = f"--all and --check-finite look at each node on numpy, and cannot look inside `{backend}`"
        raise MxdcError("usage", message, help="leave out --backend")
    names, files = class_names(labels)
    output = None
    if path is not None:
        output = Output(os.fspath(path), used_files=(*model.inner.bindings.files, *files), force=force)
        output.check()
    repeats = (repeat or 1) > 1
    runner = Runner(
        model,
        train=train,
        seed=seed,
        threads=threads,
        repeats=repeats,
        backend=backend,
        backend_options=backend_options,
    )
    if not train:
        warn_if_mxnet_differs(model.graph, model.inner.facts)
    outputs, seconds = best_of(repeat, runner.run, on_stage)
    values = activations(model, train=train, seed=seed) if every_node else outputs
    guesses = top_classes(next(iter(outputs.values())), top, names) if top else []
    if output:
        output.write(lambda _: lambda file: write_npz(file, values))
    costs = profile(runner, repeat=repeat or 1) if with_profile else None
    non_finite = first_non_finite(model, train=train, seed=seed) if check_finite else None
    return RunReport(values, seconds, guesses, costs, non_finite, runner.placement if backend else {})
