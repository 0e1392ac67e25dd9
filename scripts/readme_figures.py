"""Rewrites the README's terminal output and its pictures. The screenshot of the page needs Chromium on the PATH."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = re.compile(r"(<!-- output of: mxdc (.*) -->\n```text\n)(?s:.*?)```")


def mxdc(folder, *args):
    command, settings = [sys.executable, "-m", "mxdc_cli", *map(str, args)], os.environ | {"COLUMNS": "80"}
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr  # 1 is for a finding
    return done.stdout


def current_readme(folder):
    """Leaves the traced graph in `folder`."""
    mxdc(folder, "trace", ROOT / "samples" / "shared_gradient.py")
    shutil.copytree(ROOT / "samples", Path(folder, "samples"))
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    return OUTPUT.sub(lambda found: f"{found[1]}{mxdc(folder, *shlex.split(found[2]))}```", text)


RESNET = """
import mxnet as mx

net = mx.gluon.model_zoo.vision.resnet50_v1()
net.initialize()
net.hybridize()
net(mx.nd.zeros((1, 3, 32, 32)))
net.export("resnet50_v1")
"""


def photograph_page(folder, path):
    """ResNet-50 with its backward pass and its memory, in few colours so that the file is small."""
    from PIL import Image
    from playwright.sync_api import sync_playwright

    Path(folder, "resnet.py").write_text(RESNET, encoding="utf-8")
    mxdc(folder, "trace", "resnet.py")
    mxdc(folder, "viz", "resnet50_v1-symbol.json", "--shape", "data=32,3,224,224", "--backward", "-o", "page.html")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-quic", "--disable-lcd-text"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        page.goto(Path(folder, "page.html").as_uri())
        page.click("#memory-toggle")
        page.evaluate("document.activeElement.blur()")
        page.screenshot(path=path)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (ROOT / "README.md").write_text(current_readme(scratch), encoding="utf-8")
        mxdc(scratch, "viz", "--static-alloc", "--emulate", "mxnet", "-o", ROOT / "docs" / "shared-gradient.svg")
        photograph_page(scratch, ROOT / "docs" / "page.png")
