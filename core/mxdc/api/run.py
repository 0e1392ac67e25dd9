"""`run` and `backward`: a model's outputs and gradients, once or many times."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mxdc.arrays import Array, Sparse
from mxdc.diagnostics import Diagnostic
from mxdc.model.model import Model
from mxdc.model.names import distinct
from mxdc.runs.planning import forward_plan, prediction_of
from mxdc.runs.runner import ModelRunner
from mxdc.runs.timing import best_of as best_of
from mxdc.runtime.profile import Profile
from mxdc.samples.top_classes import read_labels as read_labels
from mxdc.samples.top_classes import top_classes as top_classes

if TYPE_CHECKING:
    from mxdc.api.backward import BackwardPlan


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
        planned = prediction_of(source.inner, train) if isinstance(source, Model) else source.inner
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
    from mxdc.runs.non_finite import find_non_finite

    if isinstance(source, Model):
        return find_non_finite(source.inner, forward_plan(source.inner, train), seed, head_grads, initial_grads)
    return find_non_finite(source.inner.model, source.inner.plan, seed, head_grads, initial_grads)
