"""`--verify`: the outputs at several sizes, then the gradients in prediction and in training."""

from __future__ import annotations

from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.compare.trials import Trial, refuse_too_large_to_verify, trial_models, try_export
from mxdc.diagnostics import MxdcError, quoted
from mxdc.exporters.pytorch.draft import Draft
from mxdc.exporters.pytorch.gradients import gradient_trials, try_loss
from mxdc.exporters.pytorch.result import GradientTrial
from mxdc.exporters.pytorch.running import TorchCandidate
from mxdc.exporters.pytorch.structure.layout import Layout
from mxdc.model.state import ModelState
from mxdc.ops.nn.dropout import Dropout

_WEIGHT_COPIES = 9  # values and gradients in float64 on both sides, and the file


class TorchProof:
    """Making one refuses what cannot be verified, before any file is written."""

    def __init__(
        self,
        model: ModelState,
        shapes_only: ModelState,
        draft: Draft,
        layout: Layout,
        seed: int,
        tolerance: float | None,
    ) -> None:
        graph = model.graph
        always = [path for path, node in graph.walk() if isinstance(node.op, Dropout) and node.op.mode == "always"]
        if always:
            message = f"{quoted(always, 2)} drops values at random in prediction too, so no run can be compared"
            raise MxdcError("cannot-verify", message, help="leave --verify out")
        inputs = [node for node in graph.variables if node.name in draft.inputs]
        self._models = trial_models(model, shapes_only, DynamicSizes(graph, shapes_only.facts, inputs))
        weights = sum(stored.spec.nbytes for stored in shapes_only.bindings.weights.values())
        refuse_too_large_to_verify(self._models, _WEIGHT_COPIES * weights)
        self._draft = draft
        self._layout = layout
        self._seed = seed
        self._tolerance = tolerance

    def run(self, path: str) -> tuple[list[Trial], list[GradientTrial]]:
        exported = TorchCandidate(self._draft, path)
        trials = try_export(self._models, exported, self._seed, self._tolerance)
        if any(trial.verdict == "differs" for trial in trials):
            return trials, []
        slices = self._draft.members.weight_slices.items()
        trained = {self._layout.key(key): each for key, each in slices if each.weight.is_trained}
        losses = [try_loss(self._draft.losses, exported, self._seed)] if self._draft.losses else []
        return trials, gradient_trials(self._models, exported, trained, self._seed) + losses
