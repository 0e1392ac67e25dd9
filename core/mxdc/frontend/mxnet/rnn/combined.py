"""Symbolic cells that are made of others, or have no weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mxdc.frontend.engine.tensor import Tensor
from mxdc.frontend.mxnet.operators import sym
from mxdc.frontend.mxnet.rnn.base import BaseRNNCell, RNNParams, as_asked, as_steps

__all__ = ["BidirectionalCell", "DropoutCell", "ModifierCell", "ResidualCell", "SequentialRNNCell", "ZoneoutCell"]


class _Several(BaseRNNCell):
    def __init__(self, params: RNNParams | None = None) -> None:
        self._cells: list[BaseRNNCell] = []
        super().__init__("", params)

    def _add(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self.params._params.update(cell.params._params)

    def _with_states(self, states: Any) -> Iterator[tuple[BaseRNNCell, list[Any]]]:
        remaining = iter(self.begin_state() if states is None else states)
        return ((cell, [next(remaining) for _ in cell.state_info]) for cell in self._cells)


class SequentialRNNCell(_Several):
    def add(self, cell: BaseRNNCell) -> None:
        self._add(cell)

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        self._counter += 1
        final = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            final += own
        return inputs, final

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list[Any]]:
        self.reset()
        final = []
        for cell, own in self._with_states(begin_state):
            inputs, own = cell.unroll(length, inputs, own, layout, merge_outputs if cell is self._cells[-1] else None)
            final += own
        return inputs, final


class BidirectionalCell(_Several):
    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._add(l_cell)
        self._add(r_cell)

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list[Any]]:
        """As in MXNet, the states are two lists, one for each direction."""
        self.reset()
        axis = layout.index("T")
        steps = as_steps(inputs, length, axis)
        (left, left_states), (right, right_states) = self._with_states(begin_state)
        ahead, left_states = left.unroll(length, steps, left_states, layout, merge_outputs)
        behind, right_states = right.unroll(length, steps[::-1], right_states, layout, merge_outputs)
        if isinstance(ahead, Tensor) and isinstance(behind, Tensor):
            outputs = sym.concat(ahead, sym.reverse(behind, axis=axis), dim=2, name=f"{self._output_prefix}out")
        else:
            pairs = zip(as_steps(ahead, length, axis), as_steps(behind, length, axis)[::-1], strict=True)
            outputs = [sym.concat(*pair, dim=1, name=f"{self._output_prefix}t{i}") for i, pair in enumerate(pairs)]
        return outputs, [left_states, right_states]


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list[Any]]:
        inputs = as_asked(inputs, length, layout.index("T"), merge_outputs)
        return self(inputs, []) if isinstance(inputs, Tensor) else super().unroll(length, inputs, [], layout)


class ModifierCell(BaseRNNCell):
    """It has the weights and states of `base_cell`, and changes what that computes."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        self.base_cell = base_cell
        self._cells = [base_cell]
        super().__init__("", base_cell.params)


class ResidualCell(ModifierCell):
    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        output, states = self.base_cell(inputs, states)
        return _with_residual(output, inputs), states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list[Any]]:
        outputs, states = self.base_cell.unroll(length, inputs, begin_state, layout, merge_outputs)
        is_merged = isinstance(outputs, Tensor)
        inputs = as_asked(inputs, length, layout.index("T"), is_merged)
        return _with_residual(outputs, inputs) if is_merged else list(map(_with_residual, outputs, inputs)), states


def _with_residual(output: Any, inputs: Any) -> Any:
    return sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


def _zoned_out(rate: float, new: Any, old: Any) -> Any:
    if not rate:
        return new
    return sym.where(sym.Dropout(sym.ones_like(new), p=rate), new, sym.zeros_like(new) if old is None else old)


class ZoneoutCell(ModifierCell):
    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs = zoneout_outputs
        self.zoneout_states = zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Any = None

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        output, new_states = self.base_cell(inputs, states)
        self.prev_output = _zoned_out(self.zoneout_outputs, output, self.prev_output)
        pairs = zip(new_states, states, strict=True)
        return self.prev_output, [_zoned_out(self.zoneout_states, new, old) for new, old in pairs]
