"""The ``actsure`` command: its subcommands, its help format and its exit statuses."""

import io
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from actsure import __version__
from actsure.cli import (
    agreement,
    page,
    prediction,
    preparation,
    rendering,
    study,
    suggestion,
    training,
)
from actsure.cli.printing import print_message
from actsure.errors import (
    DiskFullError,
    InputError,
    OutOfMemoryError,
    explain_out_of_memory,
    is_disk_full,
    logger,
)
from actsure.runtime.options import configure_dedicated_process, get_cache_directory

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.run_demo,
    "inspect": preparation.inspect_data,
    "label": page.label_recordings,
    "suggest": suggestion.suggest_spans,
    "extract": preparation.extract_features,
    "train": training.train_model,
    "predict": prediction.predict_recordings,
    "evaluate": prediction.evaluate_predictions,
    "crossval": training.run_cross_validation,
    "agreement": agreement.compare_raters,
    "review": page.review_predictions,
    "audit": study.sample_audit,
    "summary": study.summarise_study,
    "render": rendering.render_recordings,
    "convert": preparation.convert_file,
    "benchmark": training.run_benchmark,
}
_INTERRUPTED_STATUS = 130


class _UnexpectedEndOfFileError(Exception):
    """Wraps an ``EOFError``, which Typer would treat as a cancelled prompt."""


class _HideTypesMixin:
    """Removes Typer's ``<bool>`` for a flag and ``<list[Path]>`` for an argument from the help."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if isinstance(parameter, TyperArgument) or parameter.is_flag:
                vars(parameter)["display_type_rich"] = lambda ctx: None
        return parameters


class _Group(_HideTypesMixin, TyperGroup):
    """The top-level command."""


class _Command(_HideTypesMixin, TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer would write ``INPUT...`` as ``{INPUT...}...``."""
        arguments = [p.display_name_raw for p in self.params if isinstance(p, TyperArgument)]
        return ["[OPTIONS]", *arguments]

    def invoke(self, ctx: Any) -> Any:
        try:
            with explain_out_of_memory(f"running {ctx.command_path}"):
                return super().invoke(ctx)
        except EOFError as error:
            raise _UnexpectedEndOfFileError(error) from error


class _NoteHandler(logging.Handler):
    """Prints each distinct log message once, on standard error."""

    def __init__(self) -> None:
        super().__init__()
        self.printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.printed_messages:
            self.printed_messages.add(message)
            print_message(f"Note: {message}", error=True)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"actsure {__version__}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, description="Print the version.")
    ] = False,
) -> None:
    """Learn what happened when in videos, pose tracks and sensor files."""


app = typer.Typer(
    cls=_Group,
    callback=_parse_global_options,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_name, command in COMMANDS.items():
    app.command(command_name, cls=_Command)(command)


def _describe_os_error(error: OSError) -> str:
    if isinstance(error, DiskFullError) or not (error.errno and is_disk_full(error)):
        return str(error)
    location = error.filename or (
        f"the output, the cache {get_cache_directory()} or the temporary directory "
        f"{tempfile.gettempdir()}"
    )
    return f"Cannot write to {location}: {error.strerror}. Free space there, and run again."


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 2 for bad input and 1 for any other error. Bugs keep their traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot encode every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        configure_dedicated_process()
    note_handler = _NoteHandler()
    logger.addHandler(note_handler)
    try:
        app(arguments, prog_name="actsure")
    except InputError as error:
        print_message(f"Error: {error}", error=True)
        sys.exit(2)
    except OutOfMemoryError as error:
        print_message(f"Error: {error}", error=True)
        sys.exit(1)
    except _UnexpectedEndOfFileError as error:
        print_message(
            f"Error: A file ended unexpectedly ({error}). Check that the input files are "
            f"complete; if they are, delete the cache {get_cache_directory()} and run again.",
            error=True,
        )
        sys.exit(1)
    except OSError as error:
        print_message(f"Error: {_describe_os_error(error)}", error=True)
        sys.exit(2 if isinstance(error, PermissionError | FileNotFoundError) else 1)
    except SystemExit as system_exit:
        if system_exit.code == _INTERRUPTED_STATUS:
            print_message("Stopped. The same command resumes from the finished work.", error=True)
        raise
    finally:
        logger.removeHandler(note_handler)
