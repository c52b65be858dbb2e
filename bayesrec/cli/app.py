"""The list of commands, and how the program ends."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from bayesrec import __version__
from bayesrec.cli import analysis, checking, demo, ratings, studies, texts
from bayesrec.cli.command import SectionedHelp, as_command
from bayesrec.cli.messages import note
from bayesrec.errors import InputError

INTERRUPTED = 130  # as a shell reports Ctrl-C

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _function in (
    demo.demo,
    ratings.fit,
    ratings.predict,
    ratings.recommend,
    ratings.similar,
    analysis.top,
    analysis.effects,
    analysis.explain,
    texts.classify,
    texts.profiles,
    checking.evaluate,
    checking.check_intervals,
    checking.report,
):
    app.command(cls=SectionedHelp)(as_command(_function))
app.command(cls=SectionedHelp)(studies.run)


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Recommendations with error bars that hold.

    Start with `bayesrec demo`, or `bayesrec recommend ratings.csv --user ID`.
    """
    if version or context.invoked_subcommand is None:
        print(f"bayesrec {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line on `arguments`, by default the program's, and exit."""
    if arguments is None:
        # Imports make many lasting objects, and searching them for garbage would slow every command.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Pipes and files get UTF-8 whatever the locale, so that no id is lost in them.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    sys.exit(_exit_status(arguments))


def _exit_status(arguments: Sequence[str] | None) -> int:
    try:
        status = app(arguments, prog_name="bayesrec", standalone_mode=False) or 0
    except KeyboardInterrupt:
        status = INTERRUPTED
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "bayesrec")
        note(f"Error: {error.format_message().rstrip('.')}. See `{command} --help`.")
        return error.exit_code
    except Exception as error:
        if os.environ.get("BAYESREC_TRACEBACK"):
            raise
        note(f"Error: {_explained(error)}")
        return 1
    if status == INTERRUPTED:
        note("Interrupted.")
    return status


def _explained(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object[:80]!r} is not text in this locale. Use a UTF-8 one, or set PYTHONUTF8=1."
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Lower --draws, --chains or --rank, or ask for less at a time."
    return (
        f"{type(error).__name__}: {error}. This is a fault in bayesrec; to report it, run again with "
        "BAYESREC_TRACEBACK=1."
    )
