import gc
import os
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from mxdc_cli.main import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """The comparisons with real MXNet install it and print their figures, so they run in one process."""
    if config.option.markexpr != "not oracle":
        return 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return min(os.cpu_count() or 1, 4)


def pytest_collection_finish():
    """The garbage collector would otherwise walk the many thousand collected tests again and again."""
    gc.collect()
    gc.freeze()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder: `cli("infer", path)`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(*args):
        status = main([str(arg) for arg in args])
        outcome = Outcome(status, *capsys.readouterr())
        assert "error[internal]" not in outcome.err, outcome.err
        return outcome

    return invoke
