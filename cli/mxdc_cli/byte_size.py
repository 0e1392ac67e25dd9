"""An option's value that is a number of bytes."""

from __future__ import annotations

import re
from decimal import Decimal

import click

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?) ?(?:([kmgt])(i?b)?|b)?", re.IGNORECASE)


class ByteSize(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic only in newer click
    """`900MiB` and `900M` count in powers of 1,024, and `900MB` in powers of 1,000."""

    name = "size"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = _SIZE.fullmatch(str(value).strip())
        if found is None:
            self.fail(f"`{value}` is not a size; write bytes, or such as 900MiB or 1.5GB", param, ctx)
        number, prefix, unit = found.groups("")
        base = 1000 if unit.lower() == "b" else 1024
        power = 1 + "kmgt".index(prefix.lower()) if prefix else 0
        return int(Decimal(number) * base**power)
