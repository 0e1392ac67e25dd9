"""Which MXNet a finding is about: its release, whether it has oneDNN, and how it is called."""

from __future__ import annotations

import re
from typing import NamedTuple

from mxdc.diagnostics import MxdcError
from mxdc.ir.graph import Graph
from mxdc.runs.options import RunOptions
from mxdc.runs.script_options import EXECUTORS, script_options

MEASURED_RELEASES = ("1.9.1", "2.0.0b1")
_FIRST_WHEEL_WITH_ONEDNN = (1, 7)


class Build(NamedTuple):
    release: str
    onednn: bool = True
    executor: str | None = None  # None stands for both
    static_shape: bool = False
    switches_mode: bool = False  # The script calls `backward()` in another mode than its forward pass.

    @property
    def version(self) -> tuple[int, int]:
        found = re.match(r"([12])\.(\d+)", self.release)
        if found is None:
            raise MxdcError("usage", f"`{self.release}` is not a release of MXNet 1 or 2, such as 1.9.1")
        return int(found[1]), int(found[2])

    @property
    def is_release_2(self) -> bool:
        return self.version[0] == 2

    @property
    def measured_release(self) -> str:
        """The release whose operators stand in for this one's."""
        return MEASURED_RELEASES[self.is_release_2]


def build_for(graph: Graph, options: RunOptions) -> Build:
    """What `options` leaves open is as in the Linux wheel of the last release that reads this graph's dialect."""
    if options.executor not in (None, *EXECUTORS):
        raise MxdcError("usage", f"the executor is `{options.executor}`, but must be {' or '.join(EXECUTORS)}")
    build = Build(options.release or MEASURED_RELEASES[graph.dialect.version >= 20000], executor=options.executor)
    has_onednn = build.version >= _FIRST_WHEEL_WITH_ONEDNN
    script = script_options(graph)
    return build._replace(
        onednn=has_onednn if options.onednn is None else options.onednn,
        static_shape=bool(options.static_shape),
        switches_mode=script.backward_mode is not None and (options.train is not False) == (script.mode == "train"),
    )
