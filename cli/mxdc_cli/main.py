"""The entry point: finds the command, and turns whatever happens into a message and an exit status."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import click

from mxdc import __version__
from mxdc.diagnostics import Diagnostic, MxdcError, did_you_mean, listening, printable
from mxdc_cli.terminal import BAD_INPUT, INTERRUPTED, output_failed, show, show_aside, show_diagnostic

_FIRST = ("trace", "infer", "backward", "viz", "run", "check")


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)  # for commands that print the line to type next
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(os.path.join(os.path.dirname(__file__), "commands"))
        names = sorted(file[:-3] for file in files if file.endswith(".py") and not file.startswith("_"))
        return [name for name in _FIRST if name in names] + [name for name in names if name not in _FIRST]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            command: click.Command = import_module(f"mxdc_cli.commands.{cmd_name}").command
            return command
        if ctx.resilient_parsing:
            return None
        hint = did_you_mean(cmd_name, names) or f"the commands are {', '.join(names)}"
        raise MxdcError("usage", f"there is no command `{cmd_name}`", help=hint)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mxdc", message="%(prog)s %(version)s")
def cli() -> None:
    """Infer, plan, run, check, draw and export MXNet graphs, without MXNet.

    \b
    Examples:
      mxdc infer model-symbol.json --shape data=1,3,224,224
      mxdc trace script.py && mxdc backward --static-alloc && mxdc viz
    """


def _internal_error(error: Exception) -> Diagnostic:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}, in {frame.name}"
    help = "this is a fault in mxdc; the same call through the library shows the whole traceback"
    return Diagnostic("error", "internal", f"{type(error).__name__}: {error}", place, help=help)


def _dispatch(args: Sequence[str] | None) -> int:
    try:
        status = cli.main(args, "mxdc", standalone_mode=False, windows_expand_args=False)
        show("", end="")  # what a script or a plugin printed may still wait in the buffer
    except click.exceptions.NoArgsIsHelpError as error:
        show_aside(error.format_message())
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"see `{context.command_path} --help`" if context else None
        show_diagnostic(Diagnostic("error", "usage", printable(error.format_message()), help=hint))
    except MxdcError as error:
        show_diagnostic(error.diagnostic)
    except MemoryError:
        show_diagnostic(Diagnostic("error", "out-of-memory", "there is not enough memory for this"))
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except BrokenPipeError:
        return 0
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC and error.filename is None:  # click's --help
            show_diagnostic(output_failed(error).diagnostic)
        else:
            show_diagnostic(_internal_error(error))
    else:
        return status if isinstance(status, int) else 0
    return BAD_INPUT


def main(args: Sequence[str] | None = None) -> int:
    """Commands return their exit status, or None for 0."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `2>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    shown: set[str] = set()

    def show_once(diagnostic: Diagnostic) -> None:
        """A command may run a model several times, and each run would repeat its notes."""
        if str(diagnostic) not in shown:
            shown.add(str(diagnostic))
            show_diagnostic(diagnostic)

    with listening(show_once):
        return _dispatch(args)
