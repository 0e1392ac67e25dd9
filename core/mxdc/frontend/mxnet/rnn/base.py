"""What the recurrent cells of 1.x's symbol API have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mxdc.frontend.engine.tensor import Tensor
from mxdc.frontend.mxnet.operators import nd, sym
from mxdc.frontend.training.rnn_weights import with_gate

__all__ = ["BaseRNNCell", "RNNParams"]


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Any] = {}

    def get(self, name: str, **settings: Any) -> Any:
        whole = self._prefix + name
        if whole not in self._params:
            self._params[whole] = sym.var(whole, **settings)
        return self._params[whole]


def as_steps(inputs: Any, length: int, axis: int) -> list[Any]:
    if isinstance(inputs, Tensor):
        return list(sym.split(inputs, axis=axis, num_outputs=length, squeeze_axis=1))
    if len(inputs) != length:
        raise AssertionError(f"there are {len(inputs)} inputs for {length} steps")
    return list(inputs)


def as_asked(outputs: Any, length: int, axis: int, merge: bool | None) -> Any:
    """Return the steps as one symbol or as a list. None leaves them as they are."""
    if merge is None or merge == isinstance(outputs, Tensor):
        return outputs
    return sym.stack(*outputs, axis=axis) if merge else as_steps(outputs, length, axis)


class BaseRNNCell:
    """A subclass defines `state_info` and `__call__(inputs, states)`."""

    _cells: Sequence[BaseRNNCell] = ()  # those within it
    _gate_names: Sequence[str] = ()  # what each gate adds to the names of its weights

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix = prefix
        self._params = params or RNNParams(prefix)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        self._init_counter = self._counter = -1
        for cell in self._cells:
            cell.reset()

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        raise NotImplementedError(f"{type(self).__name__} cannot be stepped. Please use unroll")

    @property
    def params(self) -> RNNParams:
        return self._params

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info]

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Any = None, batch_size: int = 0, **keywords: Any) -> list[Any]:
        if self._cells:
            sizes = {"batch_size": batch_size} if batch_size else {}
            return [state for cell in self._cells for state in cell.begin_state(func=func, **sizes, **keywords)]
        states = []
        for info in self.state_info:
            self._init_counter += 1
            given = keywords | {key: value for key, value in (info or {}).items() if key != "__layout__"}
            if batch_size:
                given["shape"] = tuple(size or batch_size for size in given["shape"])
            states.append((func or sym.zeros)(name=f"{self._prefix}begin_state_{self._init_counter}", **given))
        return states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> tuple[Any, list[Any]]:
        self.reset()
        axis = layout.index("T")
        states = self.begin_state() if begin_state is None else begin_state
        outputs = []
        for step in as_steps(inputs, length, axis):
            output, states = self(step, states)
            outputs.append(output)
        return as_asked(outputs, length, axis, merge_outputs), states

    def _get_activation(self, inputs: Any, activation: Any, **keywords: Any) -> Any:
        if isinstance(activation, str):
            return sym.Activation(inputs, act_type=activation, **keywords)
        return activation(inputs, **keywords)

    def _gate_weights(self) -> Iterator[tuple[str, list[str]]]:
        if self._gate_names:
            for kind in ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias"):
                yield self._prefix + kind, [with_gate(self._prefix + kind, gate) for gate in self._gate_names]

    def unpack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return the weights with one array per gate, which is the same for a fused cell and a stack of plain ones."""
        args = dict(args)
        for name, parts in self._gate_weights():
            whole = args.pop(name)
            rows = len(whole) // len(parts)
            args |= {part: whole[index * rows : (index + 1) * rows].copy() for index, part in enumerate(parts)}
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return args

    def pack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        args = dict(args)
        for name, parts in self._gate_weights():
            args[name] = nd.concat(*map(args.pop, parts), dim=0)
        for cell in self._cells:
            args = cell.pack_weights(args)
        return args
