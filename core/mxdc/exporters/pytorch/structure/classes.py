"""Writes a family of copies as one class."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, pairwise

from mxdc.exporters.pytorch.members import Member, dtype_paths
from mxdc.exporters.pytorch.spelling import MODULE_MEMBERS, Identifiers, local_name
from mxdc.exporters.pytorch.structure.arguments import Constructor, Parameter, Signature
from mxdc.exporters.pytorch.structure.naming import class_name, copy_name, member_names, shared_owners
from mxdc.exporters.pytorch.structure.repeats import Family, Option
from mxdc.exporters.pytorch.structure.steps import Step

_LAYER_CALL = "<value> = <member>(<value>)"


@dataclass
class ModuleClass:
    """A class of the file. Its statements end with the `return`."""

    name: str
    members: dict[str, Member]
    inputs: list[str]
    statements: list[ast.stmt]
    parameters: Sequence[Parameter] = ()
    stored: Mapping[str, str] = field(default_factory=dict)  # by parameter that `forward` reads, its attribute


class ClassWriter:
    """`instances` are the members that stand for the copies, and `paths` where each old member is in its instance."""

    def __init__(
        self,
        family: Family,
        members: Mapping[str, Member],
        classes: Mapping[str, Sequence[Parameter]],
        taken: Container[str],
    ) -> None:
        self._family = family
        self._steps = [step for step in family.model.steps if step]
        self._signature = Signature()
        self._stored: dict[str, str] = {}
        # By member of the model: its counterpart in each copy.
        self._counterparts: dict[str, list[str | None]] = {}
        for place, step in enumerate(self._steps):
            for index, name in enumerate(step.members):
                found = (copy.steps[place] for copy in family.copies)
                self._counterparts[name] = [each.members[index] if each else None for each in found]
        by_copy = [
            [members[name] if name else None for name in row] for row in zip(*self._counterparts.values(), strict=True)
        ]
        self._identifiers = Identifiers(MODULE_MEMBERS)
        self._members = self._generalized(members, classes)
        flag = self._flag(family.option) if family.option else ""
        shortcut = self._shortcut(family.option) if family.option else []
        kept = [index for index, name in enumerate(self._counterparts) if name not in shortcut]
        names = map(self._identifiers.new, member_names([[row[index] for index in kept] for row in by_copy]))
        self._paths = {name: next(names) for name in self._counterparts if name not in shortcut}
        declared = {self._paths[name]: member for name, member in self._members.items() if name in self._paths}
        if shortcut:
            attribute = self._identifiers.new("shortcut")
            layers = [self._members[name] for name in shortcut]
            declared[attribute] = replace(
                Member.holding("nn.Sequential", layers) if layers[1:] else layers[0], condition=flag
            )
            self._paths |= {
                name: f"{attribute}.{index}" if layers[1:] else attribute for index, name in enumerate(shortcut)
            }
        code = "\n".join([*self._lines(flag, shortcut), f"return {', '.join(family.model.outputs)}"])
        stem = Identifiers(()).stem(class_name(by_copy, code))
        name = next(
            each
            for each in chain([stem], (f"{stem}{n}" for n in count(2)))
            if each not in taken and each not in classes
        )
        parameters = self._signature.parameters
        self.result = ModuleClass(name, declared, family.model.inputs, ast.parse(code).body, parameters, self._stored)
        self.instances = [self._instance(index, row) for index, row in enumerate(by_copy)]
        self.paths = [
            {old: self._paths[name] for name, row in self._counterparts.items() if (old := row[index])}
            for index in range(len(by_copy))
        ]

    def _generalized(
        self, members: Mapping[str, Member], classes: Mapping[str, Sequence[Parameter]]
    ) -> dict[str, Member]:
        """The members that every copy has come first, so that the others reuse their parameters."""
        calls = {
            name: [Constructor.parsed(members[each].constructor, classes) if each else None for each in row]
            for name, row in sorted(self._counterparts.items(), key=lambda item: None in item[1])
        }
        layers = [name for name, row in calls.items() if all(each and "out_" in str(each.positional) for each in row)]
        result = {}
        for name, row in calls.items():

            def width_name(argument: str, name: str = name) -> str:
                is_outer = layers and name == layers[-1 if argument.startswith("out_") else 0]
                if argument == "channels" and layers and name == next(iter(calls)):
                    return "in_channels"
                return argument if is_outer else re.sub("^(in|out)_", "", argument)

            result[name] = replace(members[name], constructor=self._signature.constructor(row, width_name))
        return {name: result[name] for name in self._counterparts}

    def _optional_steps(self, option: Option) -> list[Step]:
        return self._steps[option.places.start : option.places.stop]

    def _is_chain(self, option: Option) -> bool:
        steps = self._optional_steps(option)
        return all(step.form == _LAYER_CALL for step in steps) and all(a.writes == b.reads for a, b in pairwise(steps))

    def _is_shortcut(self, option: Option) -> bool:
        readers = [step.form for step in self._steps if option.result in step.reads]
        return self._is_chain(option) and readers == ["<value> = <value> + <value>"]

    def _flag(self, option: Option) -> str:
        steps = self._optional_steps(option)
        layers = [self._members[name].name for step in steps for name in step.members]
        name = f"with_{local_name(layers[0]).rstrip('0123456789_')}" if layers else "extended"
        if self._is_shortcut(option):
            name = "project"
        elif steps[0].form == "<value> = <value> + <value>":
            name = "residual"
        values = [str(copy.steps[option.places.start] is not None) for copy in self._family.copies]
        flag = self._signature.add(name, values, "False")
        for step in steps:
            for member in step.members:
                self._members[member] = replace(self._members[member], condition=flag)
        return flag

    def _shortcut(self, option: Option) -> list[str]:
        """Return the layers that project a residual unit's input. They become one member."""
        return [step.members[0] for step in self._optional_steps(option)] if self._is_shortcut(option) else []

    def _attribute(self, parameter: str) -> str:
        if parameter not in self._stored:
            self._stored[parameter] = self._identifiers.new(parameter)
        return f"self.{self._stored[parameter]}"

    def _line(self, place: int) -> str:
        step = self._steps[place]
        numbers = []
        for index in range(len(step.numbers)):
            values = [str(each.numbers[index]) if (each := copy.steps[place]) else None for copy in self._family.copies]
            code = self._signature.expression("size", values)
            numbers.append(re.sub(r"[a-z]\w*", lambda found: self._attribute(found[0]), f"({code})"))
        return step.spelled((), [f"self.{self._paths[name].partition('.')[0]}" for name in step.members], numbers)

    def _lines(self, flag: str, shortcut: Sequence[str]) -> list[str]:
        lines = list(map(self._line, range(len(self._steps))))
        if not (option := self._family.option):
            return lines
        start, stop = option.places.start, option.places.stop
        first = self._steps[start]
        if shortcut:
            lines[start:stop] = [f"{option.result} = {lines[start].partition(' = ')[2]}"]
            stop = start + 1
        if self._is_chain(option) and first.reads == (option.bypass,):
            return lines  # Where the layers are left out, they are identities.
        condition = self._attribute(flag)
        if stop - start == 1 and len(first.writes) == 1:
            lines[start] += f" if {condition} else {option.bypass}"
        else:
            body = [f"    {line}" for line in lines[start:stop]]
            lines[start:stop] = [f"if {condition}:", *body, "else:", f"    {option.result} = {option.bypass}"]
        return lines

    def _instance(self, index: int, members: Sequence[Member | None]) -> Member:
        present = [each for each in members if each]
        return Member(
            self._signature.call(self.result.name, index),
            copy_name(present),
            dtypes=dtype_paths({f".{name}": each for name, each in self.result.members.items()}),
            owners=shared_owners(present),
            is_block=True,
        )
