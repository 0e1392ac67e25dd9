"""The function that gives an optimizer MXNet's factors on the learning rate and the weight decay."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.exporters.pytorch.class_source import joined
from mxdc.exporters.pytorch.members import Weight
from mxdc.exporters.pytorch.printing import table_lines
from mxdc.exporters.pytorch.spelling import number

_GROUPS = '''\
def parameter_groups(model: Model, lr: float, weight_decay: float = 0.0) -> list[dict]:
    """Return an optimizer's groups, {summary}."""
    groups: dict[tuple[float, float], list[Tensor]] = {{}}
    for key, parameter in model.named_parameters():
        decay = {decay}
        groups.setdefault(({rate}, decay), []).append(parameter)
    return [
        {{"params": parameters, "lr": rate, "weight_decay": decay}}
        for (rate, decay), parameters in groups.items()
    ]'''


def has_factors(weight: Weight) -> bool:
    return weight.is_trained and (weight.lr_mult, weight.decay_factor) != (1, 1)


def optimizer_lines(weights: Mapping[str, Weight]) -> list[list[str]]:
    """Return the function and its tables, unless every factor is 1. `weights` are by key."""
    trained = {key: weight for key, weight in weights.items() if weight.is_trained}
    if not any(map(has_factors, trained.values())):
        return []
    spares_biases = any(weight.wd_mult is None and not weight.decay_factor for weight in trained.values())
    rates = {key: number(weight.lr_mult) for key, weight in trained.items() if weight.lr_mult != 1}
    decays = {
        key: number(weight.decay_factor)
        for key, weight in trained.items()
        if weight.wd_mult not in (None, 1) or weight.decay_factor != (not (spares_biases and "bias" in key))
    }
    usual = '"bias" not in key' if spares_biases else "1"
    function = _GROUPS.format(
        summary="in which biases do not decay, as in `Module`"
        if spares_biases
        else "with MXNet's factor for each weight",
        rate="lr * LR_MULT.get(key, 1)" if rates else "lr",
        decay=f"weight_decay * WD_MULT.get(key, {usual})"
        if decays
        else '0.0 if "bias" in key else weight_decay'
        if spares_biases
        else "weight_decay",
    )
    tables = [("Factors on the learning rate.", "LR_MULT", rates), ("Factors on the weight decay.", "WD_MULT", decays)]
    return [[function], joined(table_lines(*table) for table in tables if table[2])]
