"""The profiler's switches can be set, but nothing is recorded."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet.layout import rest_of


def _skip(*args: Any, **settings: Any) -> None:
    session.warn_skipped("the profiler records nothing and writes no file", "use `mxdc python -m cProfile SCRIPT`")


def dumps(*args: Any, **settings: Any) -> str:
    _skip()
    return ""


set_config = set_state = pause = resume = dump = _skip
profiler_set_config = profiler_set_state = dump_profile = _skip  # their names before 1.2
__getattr__ = rest_of(__name__)
