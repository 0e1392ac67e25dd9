"""Arranges a draft as the classes of a file: loops first, then blocks, then the stages that the blocks form."""

from __future__ import annotations

import ast
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import accumulate, count, groupby, pairwise
from typing import NamedTuple

from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.helpers import helper_sources
from mxdc.exporters.pytorch.members import Member
from mxdc.exporters.pytorch.spelling import FILE_NAMES, GLOBAL_NAMES, MODULE_MEMBERS, Identifiers
from mxdc.exporters.pytorch.structure.arguments import Constructor, Parameter
from mxdc.exporters.pytorch.structure.classes import ClassWriter, ModuleClass
from mxdc.exporters.pytorch.structure.loops import with_loops
from mxdc.exporters.pytorch.structure.naming import stage_name, type_word
from mxdc.exporters.pytorch.structure.repeats import Family, Finder
from mxdc.exporters.pytorch.structure.steps import Dataflow, Step, steps_of, with_shared_values_first

_MOST_STEPS = 20_000  # A longer list is not searched for blocks.
_SMALL_NUMBER = 2  # Smaller integers are axes and the like, and do not become arguments.
_UNNAMED_STAGE = "?"


class Layout(NamedTuple):
    """`classes` ends with the model. Its `return` lists the outputs, and then the draft's logits."""

    classes: list[ModuleClass]
    paths: dict[str, str]  # by member of the draft, its dotted path in the model
    has_logits: bool = True

    def key(self, flat_key: str) -> str:
        """Return the key in `state_dict()` of what has this key in the draft."""
        member, dot, slot = flat_key.partition(".")
        return self.paths[member] + dot + slot


def flat_layout(draft: Draft, results: Sequence[Operand] | None = None) -> Layout:
    """`results` are returned in place of the outputs."""
    returned = [*draft.outputs, *draft.logits.values()] if results is None else results
    statements = [*deepcopy(draft.statements), *ast.parse(f"return ({', '.join(map(str, returned))},)").body]
    members = draft.members.declarations
    model = ModuleClass("Model", members, [x.code for x in draft.inputs.values()], statements)
    return Layout([model], {name: name for name in members}, results is None)


class _Arranging:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._model = flat_layout(draft).classes[0]
        self._members = dict(self._model.members)
        self._steps = steps_of(self._model.statements)
        self._classes: list[ModuleClass] = []
        self._taken = {*GLOBAL_NAMES, *FILE_NAMES, *helper_sources(), *keyword.kwlist}
        self._parents: dict[str, tuple[str, str]] = {}  # by member, the member that holds it and its path in that

    def layout(self) -> Layout:
        if all(isinstance(each, ast.Assign) for each in self._draft.statements):
            self._steps = with_loops(with_shared_values_first(self._steps), self._draft)
        while len(self._steps) <= _MOST_STEPS and (family := self._finder().best()):
            self._outline(family)
        self._gather_stages()
        names = self._attribute_names()
        code = "\n".join(
            re.sub(r"(?<=self\.)\w+", lambda found: names.get(found[0], found[0]), step.text) for step in self._steps
        )
        members = {attribute: self._members[name] for name, attribute in names.items()}
        model = replace(self._model, members=members, statements=ast.parse(code).body)
        paths = {name: path for name in self._model.members if (path := self._path(name, names))}
        return Layout([*self._classes, model], paths)

    def _path(self, name: str, attributes: Mapping[str, str]) -> str | None:
        if name not in self._parents:
            return attributes.get(name)
        parent, path = self._parents[name]
        return f"{self._path(parent, attributes)}.{path}"

    @property
    def _signatures(self) -> dict[str, Sequence[Parameter]]:
        return {each.name: each.parameters for each in self._classes}

    def _kind(self, step: Step) -> str:
        members = [self._members[name] for name in step.members]
        calls = [
            (Constructor.parsed(each.constructor, self._signatures).kind(), each.role, each.frozen) for each in members
        ]
        return f"{step.form} {calls} {[min(number, _SMALL_NUMBER) for number in step.numbers]}"

    def _name(self, step: Step) -> str:
        hints = [self._draft.hints[value] for value in step.writes]
        names = [self._members[name].name for name in step.members]
        return names[0] if names else Identifiers((), self._draft.prefix).stem(hints[0]) if hints else ""

    def _finder(self) -> Finder:
        steps = self._steps
        return Finder(steps, list(map(self._kind, steps)), list(map(self._name, steps)), self._members)

    def _adopt(self, member: Member, children: Mapping[str, str]) -> str:
        name = f"_member{len(self._members)}"
        self._members[name] = member
        self._parents |= {child: (name, path) for child, path in children.items()}
        return name

    def _outline(self, family: Family) -> None:
        writer = ClassWriter(family, self._members, self._signatures, self._taken)
        self._classes.append(writer.result)
        for copy, member, paths in reversed(list(zip(family.copies, writer.instances, writer.paths, strict=True))):
            call = f"{', '.join(copy.outputs)} = self.{self._adopt(member, paths)}({', '.join(copy.inputs)})"
            self._steps[copy.span.start : copy.span.stop] = [Step.assignment(call)]

    def _is_block_call(self, step: Step) -> bool:
        is_call = len(step.members) == len(step.writes) == 1 and step.form.startswith("<value> = <member>(")
        return is_call and self._members[step.members[0]].is_block

    def _chains(self) -> Iterator[list[Step]]:
        """Yield runs of blocks in which each passes its result to the next alone, and any other step by itself."""
        readers = Dataflow(self._steps).readers
        chain: list[Step] = []
        for step in self._steps:
            if chain:
                last = chain[-1]
                follows = (
                    self._is_block_call(step)
                    and self._is_block_call(last)
                    and step.reads == (*last.writes, *last.reads[1:])
                )
                if not follows or len(readers[last.writes[0]]) > 1:
                    yield chain
                    chain = []
            chain.append(step)
        yield chain

    def _stages(self, chain: Sequence[Step]) -> Iterator[tuple[str, list[Step]]]:
        """Divide a chain by its names. Without any, a stage begins where a block has a stride."""
        blocks = [self._members[step.members[0]] for step in chain]
        # A block whose shortcut is named apart, as in GluonCV, has no name. It opens the stage of the next one.
        names = [each.name or following.name for each, following in pairwise([*blocks, blocks[-1]])]
        keys = [
            stage_name(name, [*names[max(index - 1, 0) : index], *names[index + 1 : index + 2]])
            for index, name in enumerate(names)
        ]
        if not all(keys) or 2 * len(set(keys)) > len(keys) + 1:
            strides = accumulate(int(index > 0 and "stride=" in each.constructor) for index, each in enumerate(blocks))
            keys = [f"{_UNNAMED_STAGE}{number}" for number in strides]
            keys = keys if len(set(keys)) > 1 else ["blocks" for _ in keys]
        for key, group in groupby(zip(keys, chain, strict=True), lambda pair: pair[0]):
            yield key, [step for _, step in group]

    def _stage(self, name: str, calls: Sequence[Step]) -> list[Step]:
        (first, *others), (result,) = calls[0].reads, calls[-1].writes
        blocks = [step.members[0] for step in calls]
        stage = Member.holding("nn.ModuleList" if others else "nn.Sequential", [self._members[each] for each in blocks])
        attribute = self._adopt(replace(stage, name=name), {block: str(index) for index, block in enumerate(blocks)})
        if not others:
            return [Step.assignment(f"{result} = self.{attribute}({first})")]
        layer = self._draft.placeholder("layer", is_tensor=False)
        loop = f"for {layer} in self.{attribute}:\n    {result} = {layer}({', '.join([result, *others])})"
        return [Step.opaque(f"{result} = {first}\n{loop}")]

    def _gather_stages(self) -> None:
        steps = []
        unnamed = count(1)
        for chain in list(self._chains()):
            for name, calls in self._stages(chain) if len(chain) > 1 else [("", chain)]:
                name = f"stage{next(unnamed)}" if name.startswith(_UNNAMED_STAGE) else name
                if len(calls) > 1:
                    steps += self._stage(name, calls)
                    continue
                steps += calls
                for member in calls[0].members:
                    if name and not self._members[member].name:
                        self._members[member] = replace(self._members[member], name=name)
        self._steps = steps

    def _attribute_names(self) -> dict[str, str]:
        """Name the model's own members, in the order of their use. Only a model with blocks gets shorter names."""
        used = dict.fromkeys(name for step in self._steps for name in step.members)
        # A layer that no statement calls stays if it holds weights, or else `load` would fail.
        used |= {name: None for name, each in self._model.members.items() if each.dtypes and name not in self._parents}
        wanted = {name: self._members[name].name or type_word(self._members[name]) for name in used}
        short = {name: re.sub(r"^([a-zA-Z]{8,}\d+_)+(?=[a-zA-Z])", "", each) for name, each in wanted.items()}
        uses = Counter(short.values())
        identifiers = Identifiers(MODULE_MEMBERS)
        return {
            name: identifiers.new(short[name] if self._classes and uses[short[name]] == 1 else wanted[name])
            for name in used
        }


def structured_layout(draft: Draft) -> Layout:
    return _Arranging(draft).layout()
