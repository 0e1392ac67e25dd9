import pytest

from mxdc import listening
from mxdc.frontend.engine.catalogue import Catalogue
from mxdc.frontend.engine.session import fresh_session


@pytest.fixture(autouse=True)
def said(tmp_path, monkeypatch):
    """Gives each test a fresh stand-in and an empty folder, and collects the notes and warnings."""
    monkeypatch.chdir(tmp_path)
    diagnostics = []
    with fresh_session(None), listening(diagnostics.append):
        yield diagnostics


@pytest.fixture
def tracing():
    """The stand-in as it is under `mxdc trace`, where blocks put off their work."""
    with fresh_session(None, Catalogue()):
        yield


@pytest.fixture
def computed(monkeypatch):
    """The names of the operators that have run on arrays, with "graph" for a whole graph."""
    from mxdc.frontend.engine import graph_call, tape

    names, call_now, forward = [], tape.call_now, graph_call._Call.forward
    monkeypatch.setattr(tape, "call_now", lambda op, *rest: names.append(op.spelling) or call_now(op, *rest))
    monkeypatch.setattr(graph_call._Call, "forward", lambda *args: names.append("graph") or forward(*args))
    return names
