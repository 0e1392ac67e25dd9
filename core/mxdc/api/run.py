"""`run` and `backward`: a model's outputs and gradients, once or many times."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.api.backward import BackwardPlan
from mxdc.arrays import Array, Sparse, to_dense
from mxdc.diagnostics import Diagnostic, MxdcError
from mxdc.formats.files import PathLike, read_bytes
from mxdc.formats.json_text import text_lines
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np
from mxdc.model.model import Model
from mxdc.model.names import distinct
from mxdc.model.planning import PlannedModel, forward_plan
from mxdc.model.runner import ModelRunner
from mxdc.planning.plan import PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.profile import Profile


class Runner:
    """Plans once and runs many times. From a `Model` it has `run`; from a `BackwardPlan` also `backward`.

    Results live in buffers that the next call may overwrite: copy what you keep. A sparse result has
    `data`, `indices` and `to_dense()`.

    A runner of a `Model` lays the weights out once, so pass a changed weight in `inputs` and never change its array
    in place. `repeats=False` skips that, for a single call. `threads` defaults to the cores available.
    """

    def __init__(
        self,
        source: Model | BackwardPlan,
        *,
        train: bool = False,
        seed: int = 0,
        threads: int | None = None,
        repeats: bool = True,
    ) -> None:
        if isinstance(source, Model):
            options = PlanOptions(static_alloc=True, training=train)
            planned = PlannedModel(source.inner, make_plan(source.graph, source.inner.facts, options))
        else:
            planned = source.inner
        self.inner = ModelRunner(planned, seed, threads, repeats)  # for mxdc's own packages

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
    """Where the first NaN or infinity of a forward pass, or of a plan's forward and backward, comes from."""
    from mxdc.compare.non_finite import find_non_finite

    if isinstance(source, Model):
        return find_non_finite(source.inner, forward_plan(source.inner, train), seed, head_grads, initial_grads)
    return find_non_finite(source.inner.model, source.inner.plan, seed, head_grads, initial_grads)


class Guess(NamedTuple):
    class_index: int
    score: float
    label: str | None


def read_labels(path: PathLike) -> list[str]:
    return [line.strip() for line in text_lines(read_bytes(path), str(path))]


def top_classes(scores: Any, count: int = 5, labels: Sequence[str] | None = None) -> list[list[Guess]]:
    """For each sample, the `count` highest scores. `scores` is (samples, classes), or (classes,) for one sample."""
    scores = to_dense(scores)
    if not scores.size or sum(size > 1 for size in scores.shape[1:]) > 1:
        message = f"an output of the shape {shape_text(scores.shape)} does not hold one score for each class"
        raise MxdcError("usage", message, help="pick the scores with --output NODE")
    rows = scores.reshape(len(scores) if scores.ndim > 1 else 1, -1).astype(np.float64)
    if labels is not None and len(labels) != rows.shape[1]:
        raise MxdcError("usage", f"there are {len(labels):,} labels, but the output has {rows.shape[1]:,} classes")
    return [
        [
            Guess(int(index), float(row[index]), labels[index] if labels else None)
            for index in np.argsort(-row, kind="stable")[:count]
        ]
        for row in rows
    ]
