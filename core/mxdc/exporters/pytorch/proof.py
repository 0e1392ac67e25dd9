"""`--verify`: the outputs at several sizes, then the gradients in prediction and in training."""

from __future__ import annotations

from math import prod

from mxdc.compare.distributions import random_entries
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.compare.gradients import without_randomness
from mxdc.compare.trials import Trial, refuse_too_large_to_verify, trial_models, try_export
from mxdc.diagnostics import MxdcError, note, quoted, warn
from mxdc.exporters.pytorch.draft import Draft
from mxdc.exporters.pytorch.gradients import try_gradients, try_loss
from mxdc.exporters.pytorch.result import GradientTrial
from mxdc.exporters.pytorch.running import TorchCandidate
from mxdc.exporters.pytorch.structure.layout import Layout
from mxdc.model.state import ModelState
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.nn.normalization import BatchNormalizing

_WEIGHT_COPIES = 9  # values and gradients in float64 on both sides, and the file


def _normalizes_single_values(model: ModelState) -> bool:
    """PyTorch's BatchNorm refuses to train on one value to a channel."""
    return any(
        prod(model.facts.shapes[node.entry] or ()) == prod(model.facts.shapes[node.inputs[1]] or ())
        for node in model.graph.nodes
        if isinstance(node.op, BatchNormalizing) and not node.op.use_global_stats
    )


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
        self._nodes = dict(graph.walk())
        always = [
            path for path, node in self._nodes.items() if isinstance(node.op, Dropout) and node.op.mode == "always"
        ]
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
        losses = [try_loss(self._draft.losses, exported, self._seed)] if self._draft.losses else []
        return trials, self._gradients(exported) + losses

    def _gradients(self, exported: TorchCandidate) -> list[GradientTrial]:
        weight_slices = {
            self._layout.key(key): each
            for key, each in self._draft.members.weight_slices.items()
            if each.weight.is_trained
        }
        if not weight_slices:
            warn("no-gradients", "the module has no parameter that trains, so no gradient was compared")
            return []
        graph = self._models[0].graph
        if random_entries(without_randomness(graph)).issuperset(graph.heads):
            warn("no-gradients", "every output is sampled, so no gradient was compared")
            return []
        found = [try_gradients(self._models[0], exported, weight_slices, self._seed, training=False)]
        ops = [node.op for node in self._nodes.values()]
        if any(isinstance(op, BatchNormalizing) for op in ops):
            fitting = [model for model in self._models if not _normalizes_single_values(model)]
            if fitting:
                found.append(try_gradients(fitting[0], exported, weight_slices, self._seed, training=True))
            else:
                message = "training was not compared: PyTorch's BatchNorm needs more than one value to a channel"
                warn("not-compared", message, help="give a batch of 2 or more")
        if any(op.random for op in ops):
            note(
                "not-compared", "dropout and random slopes were off for the comparison, since the two draw differently"
            )
        return found
