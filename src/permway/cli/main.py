"""The `permway` program."""

import errno
import io
import sqlite3
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from permway import __version__
from permway.cli.console import log_to_stderr
from permway.cli.process import configure_process
from permway.errors import InputError, describe_os_error

# Each is a module of this package, which defines a function of the same name or a Typer `app` of subcommands.
COMMAND_NAMES = [
    *("app", "demo", "check", "plan", "ballast", "rules", "judge", "assets", "photos", "changes", "combine", "review"),
    *("export", "dataset", "train", "evaluate", "stills", "compare", "labels"),
]
EXIT_WRITE_FAILED = 1
EXIT_INVALID_INPUT = 2
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"permway {__version__}")
        raise typer.Exit


@app.callback()
def apply_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log each stage on standard error.")] = False,
) -> None:
    """Turn railway survey imagery into a list that a maintenance engineer can act on."""
    context.with_resource(log_to_stderr(verbose))


for name in COMMAND_NAMES:
    module = import_module(f"permway.cli.{name}")
    if isinstance(getattr(module, "app", None), typer.Typer):
        app.add_typer(module.app, name=name)
    else:
        command = getattr(module, name)
        app.command(name, short_help=command.__doc__.splitlines()[0])(command)


def main(arguments: list[str] | None = None) -> None:
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's own encoding cannot represent every file name
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(arguments, prog_name="permway")
    except InputError as error:
        _exit_with_error(str(error), EXIT_INVALID_INPUT)
    except MemoryError:
        message = "Out of memory. Close other programs and run the same command again; finished work is kept."
        _exit_with_error(message, EXIT_WRITE_FAILED)
    except sqlite3.DatabaseError as error:
        cause = "in use by another program" if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY else error
        message = f"survey.sqlite: {cause}. Fix that and run the same command again; finished work is kept."
        _exit_with_error(message, EXIT_WRITE_FAILED)
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            message = "The disk is full. Free some space and run the same command again; finished work is kept."
            _exit_with_error(message, EXIT_WRITE_FAILED)
        message = f"{error.filename}: {describe_os_error(error)}. Check the path and its permissions."
        _exit_with_error(message if error.filename else str(error), EXIT_INVALID_INPUT)


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print(f"permway: {' '.join(message.split())}", file=sys.stderr)
    sys.exit(exit_code)
