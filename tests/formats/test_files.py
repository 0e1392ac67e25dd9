"""Nothing is lost when writing fails."""

import errno
import os

import pytest

import mxdc
from mxdc.formats.writing import write_files
from support.networks import convnet, convnet_weights


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), mxdc.MxdcError)],
)
def test_a_failure_while_writing_leaves_the_old_files(tmp_path, failure, raised):
    (tmp_path / "a").write_bytes(b"old")

    def fail(file):
        file.write(b"half")
        raise failure

    with pytest.raises(raised):
        write_files({str(tmp_path / "a"): b"new", str(tmp_path / "b"): fail})
    assert contents(tmp_path) == {"a": b"old"}


@pytest.mark.parametrize("existing", ["", "a", "b", "ab"])
@pytest.mark.parametrize("failing_rename", range(4))
def test_files_are_replaced_together_or_not_at_all(tmp_path, monkeypatch, existing, failing_rename):
    for name in existing:
        (tmp_path / name).write_bytes(b"old")
    before, replace, count = contents(tmp_path), os.replace, iter(range(99))

    def interrupted(source, target):
        if next(count) == failing_rename:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    try:
        write_files({str(tmp_path / name): b"new" for name in "ab"})
    except KeyboardInterrupt:
        assert contents(tmp_path) == before
    else:
        assert contents(tmp_path) == {"a": b"new", "b": b"new"}


def test_weights_that_are_an_input_are_not_overwritten_in_passing(cli, tmp_path):
    mxdc.save(convnet().model(weights=convnet_weights()), "out.json")
    os.rename("out.json", "net.json")
    before = contents(tmp_path)
    status, _, err = cli("optimize", "net.json", "--params", "out.params", "--backend", "inference", "-o", "out.json")
    assert (status, "this run reads or writes it" in err, contents(tmp_path)) == (2, True, before)


def test_a_folder_that_does_not_exist_is_a_message(cli, tmp_path):
    convnet().save(tmp_path / "graph.json")
    status, _, err = cli("run", "--shape", "data=1,3,8,8", "-o", "nowhere/out.npz")
    assert (status, "cannot write `nowhere/out.npz`" in err) == (2, True)
