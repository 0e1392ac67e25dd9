"""Runs the commands and the code that the manual shows."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mxdc
from mxdc import limits
from mxdc.hazards.rules import all_rules

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MAY_FIND_SOMETHING = ("mxdc check", "mxdc diff")

needs_posix = pytest.mark.skipif(os.name == "nt", reason="the commands are written for a POSIX shell")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def run_blocks(text, folder):
    settings = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        commands = [[sys.executable, "-c", block]]
        if language == "sh":  # .ci/run does the installing
            steps = [step.replace(".venv/bin/", "") for step in re.split(r"\n| && ", block.replace("\\\n", ""))]
            commands = [
                ["sh", "-c", step] for step in steps if step and not re.search(r"venv|pip install|pytest", step)
            ]
        for command in commands:
            done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, check=False)
            expected = (0, 1) if command[-1].startswith(MAY_FIND_SOMETHING) else (0,)
            assert done.returncode in expected, f"status {done.returncode} from {command[-1]}\n{done.stderr}"
            assert "Traceback" not in done.stderr


@needs_posix
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_run(page, tmp_path):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    run_blocks(text_of(page), tmp_path)


@needs_posix
@pytest.mark.parametrize(
    ("language", "block"),
    [
        ("python", "import signal; signal.raise_signal(signal.SIGKILL)"),
        ("python", "raise SystemExit(1)"),
        ("sh", "kill -TERM $$"),
        ("sh", "mxdc check missing.json"),
    ],
)
def test_a_block_that_ends_badly_is_noticed(language, block, tmp_path):
    with pytest.raises(AssertionError, match="status"):
        run_blocks(f"```{language}\n{block}\n```", tmp_path)


def test_the_readme_shows_real_output(tmp_path):
    assert runpy.run_path(ROOT / "scripts" / "readme_figures.py")["current_readme"](tmp_path) == text_of("README.md")


def test_the_page_of_faults_follows_the_table():
    assert runpy.run_path(ROOT / "scripts" / "faults_page.py")["current_page"]() == text_of("docs/faults.md")


def test_the_walk_throughs_are_the_real_files():
    shown = re.findall(
        r"<!-- file: (\S+) -->\n```py\n(.*?)^```", "".join(map(text_of, PAGES)), re.DOTALL | re.MULTILINE
    )
    files = (ROOT / "samples" / "extending").glob("*.py")
    assert {ROOT / name: text for name, text in shown}.items() >= {file: text_of(file) for file in files}.items()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_rule_and_public_function_is_in_the_manual():
    manual = "".join(map(text_of, PAGES))
    functions = [name for name in mxdc.__all__ if name.islower()]
    assert [name for name in functions if not re.search(rf"[`.]{name}\b", manual)] == []
    assert [name for name in all_rules() if f"`{name}`" not in text_of("docs/check.md")] == []


def test_the_limits_are_the_stated_ones():
    values = [value for name, value in vars(limits).items() if name.isupper()]
    stated = [f"{value >> 30} GiB" if value >= 1 << 30 else f"{value:,}" for value in values]
    assert [text for text in stated if text not in text_of("docs/formats.md")] == []
