"""The images in a folder, or those that a pattern matches."""

from __future__ import annotations

import glob
import os

from mxdc.diagnostics import MxdcError, counted, note, quoted

# Formats that mxdc cannot decode are among them, so that each such image is reported.
_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm",
    ".pnm", ".heic", ".heif", ".avif",
)  # fmt: skip


def names_many(path: str) -> bool:
    return os.path.isdir(path) or (glob.escape(path) != path and not os.path.lexists(path))


def list_images(path: str) -> dict[str, str]:
    """Paths by name, in order, without hidden files. A name is what follows the folder or the pattern's start."""
    root = path
    pattern = os.path.join(glob.escape(path), "**")
    if not os.path.isdir(path):
        pattern = path
        while glob.escape(root) != root:
            root = os.path.dirname(root)
    files = sorted(file for file in glob.iglob(pattern, recursive=True) if not os.path.isdir(file))
    named = {os.path.relpath(file, root or os.curdir): file for file in files}
    images = {name: file for name, file in named.items() if name.lower().endswith(_SUFFIXES)}
    others = [name for name in named if name not in images]
    if not images:
        notes = [f"it has only {quoted(others, 3)}"] if others else []
        raise MxdcError("bad-path", f"there are no images in `{path}`", notes=notes)
    if others:
        note("not-photos", f"left out, as not named like an image: {counted(len(others), 'file')}, {quoted(others, 3)}")
    return images
