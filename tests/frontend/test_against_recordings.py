"""The stand-in gives what real MXNet gave for the probe scripts. The `.json` beside each script is that recording."""

import json
import re
from pathlib import Path

import pytest

from mxdc.api.trace import trace
from support.oracle import run_in_mxnet

PROBES = Path(__file__).parent / "probes"
NAMES = sorted(path.stem for path in PROBES.glob("*.json"))


def differences(got, expected, place=""):
    if isinstance(expected, dict) and isinstance(got, dict):
        return [
            line
            for key in expected | got
            for line in differences(got.get(key, "nothing"), expected.get(key, "nothing"), f"{place} {key}")
        ]
    if isinstance(expected, list) and isinstance(got, list) and len(got) == len(expected):
        return [
            line
            for i, pair in enumerate(zip(got, expected, strict=True))
            for line in differences(*pair, f"{place}[{i}]")
        ]
    wanted = pytest.approx(expected, rel=2e-4, abs=2e-6, nan_ok=True) if isinstance(expected, float) else expected
    return [] if got == wanted else [f"{place}: {got!r:.200}, but MXNet gave {expected!r:.200}"]


def by_probe(path):
    results = {}
    for key, value in json.loads(path.read_text()).items():
        results.setdefault(f"case_{key.partition('/')[0]}", {})[key] = value
    return results


def compare(result, name, subtests):
    """A script's probes share one run. Each that fails is reported under its own name."""
    got, expected = by_probe(result), by_probe(PROBES / f"{name}.json")
    for probe in expected | got:
        wrong = differences(got.get(probe, {}), expected.get(probe, {}))
        if wrong or any(key.endswith("/crashed") for key in got[probe]):
            with subtests.test(probe):
                pytest.fail("\n".join(wrong) or "it crashes on MXNet too", pytrace=False)


@pytest.mark.parametrize("name", NAMES)
def test_the_stand_in_gives_what_mxnet_gave(name, tmp_path, monkeypatch, recwarn, subtests):
    monkeypatch.chdir(tmp_path)
    trace(PROBES / f"{name}.py", ["result.json", "--raise"])
    compare(tmp_path / "result.json", name, subtests)


@pytest.mark.oracle
@pytest.mark.parametrize("name", NAMES)
def test_the_recording_is_what_mxnet_gives(name, tmp_path, subtests):
    script = PROBES / f"{name}.py"
    run_in_mxnet(script, "result.json", release=re.search(r"MXNet (\S+):", script.read_text())[1], cwd=tmp_path)
    compare(tmp_path / "result.json", name, subtests)
