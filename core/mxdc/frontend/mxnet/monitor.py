"""Monitors can be made and installed, but they see nothing: a graph's inner values are fused away or overwritten."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet.layout import rest_of


class Monitor:
    def __init__(
        self, interval: int, stat_func: Any = None, pattern: str = ".*", sort: bool = False, monitor_all: bool = False
    ) -> None:
        self.interval = interval

    def install(self, exe: Any) -> None:
        session.warn_skipped("a `Monitor` reports nothing", "trace the model; `mxdc diff` compares it layer by layer")

    def tic(self) -> None:
        """Do nothing, since no values are collected."""

    def toc(self) -> list[Any]:
        return []

    toc_print = tic


__getattr__ = rest_of(__name__)
