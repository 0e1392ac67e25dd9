"""Names for classes, stages and the members of a block, from those in the graph and the script."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from string import digits

from mxdc.exporters.pytorch.members import Member, Owner
from mxdc.exporters.pytorch.spelling import local_name

_TYPE_WORDS = {"Conv": "conv", "Norm": "norm", "Linear": "linear", "Pool": "pool", "torch.zeros": "weight"}
_VAGUE = re.compile(r".{,3}|(stage|unit|layer|block|conv|feature|body|hybridsequential|sequential|node)s?")


def shared_words(names: Iterable[str]) -> str:
    """Return the words with which all the names begin. The last word of a name is its own."""
    columns = zip(*(name.split("_")[:-1] for name in names), strict=False)
    return "_".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))


def copy_name(members: Iterable[Member | None]) -> str:
    """A block's name is all shared words, so none of it is the block's own."""
    return shared_words(each.name + "_" * each.is_block for each in members if each and each.dtypes)


def _stem(name: str) -> str:
    return name.rstrip(digits + "_")


def type_word(member: Member) -> str:
    function = member.constructor.partition("(")[0]
    if member.is_block:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", function).lower()
    return next((word for part, word in _TYPE_WORDS.items() if part in function), function.removeprefix("nn.").lower())


def member_names(copies: Sequence[Sequence[Member | None]]) -> list[str]:
    """Name each member of a class as all its copies are named, or else by its type. Equal names get numbers."""
    prefixes = list(map(copy_name, copies))
    names = []
    for members in zip(*copies, strict=True):
        present = [(each, prefix) for each, prefix in zip(members, prefixes, strict=True) if each]
        own = {local_name(f"{each.name}_".removeprefix(f"{prefix}_")[:-1]) for each, prefix in present}
        stems = set(map(_stem, own))
        is_named = len(stems) == 1 and all(stem[:1].isalpha() for stem in stems)
        names.append(type_word(present[0][0]) if not is_named else own.pop() if len(own) == 1 else stems.pop())
    clashing = {_stem(name) for name, uses in Counter(names).items() if uses > 1}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
    return [f"{_stem(name)}{next(numbers[_stem(name)])}" if _stem(name) in clashing else name for name in names]


def shared_owners(members: Iterable[Member]) -> tuple[Owner, ...]:
    """Return the script's blocks that hold all these members, from the outermost in."""
    columns = zip(*(each.owners for each in members if each.dtypes), strict=False)
    return tuple(owners[0] for owners in takewhile(lambda owners: len(set(owners)) == 1, columns))


def class_name(copies: Sequence[Sequence[Member | None]], code: str) -> str:
    """Return the name of the script's class, or what the graph calls every copy, or else one from the `code`."""
    owners = [shared_owners(filter(None, copy)) for copy in copies]
    owners = [
        tuple(takewhile(lambda owner: "Sequential" not in owner.class_name, each[::-1])) or each[-2::-1]
        for each in owners
    ]
    if all(owners) and len(set(owners)) == len(copies) and len({each[0].class_name for each in owners}) == 1:
        return owners[0][0].class_name
    names = set(map(copy_name, copies))
    stems = {_stem(name).rpartition("_")[2] for name in names}
    if len(names) == len(copies) and len(stems) == 1 and not _VAGUE.fullmatch(stem := stems.pop()):
        return stem[0].upper() + stem[1:]
    if "torch.cat" in code:
        return "ConcatBlock"
    if re.search(r"_\d+ \+ _\d+", code):
        return "ResidualBlock"
    first = next(each for each in copies[0] if each and each.dtypes)
    return "Block" if first.is_block else f"{type_word(first).title()}Block"


def stage_name(name: str, neighbours: Iterable[str]) -> str:
    """Return the name of the stage of a block: the words that it shares with a neighbour, or else its stem."""
    shared = max((shared_words([f"{name}_", f"{other}_"]) for other in neighbours), key=len, default="")
    return shared or (_stem(name) and _stem(name).removesuffix("s") + "s")
