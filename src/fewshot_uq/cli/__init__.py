"""The `fewshot-uq` command: arguments in, messages and an exit status out."""

import gc
import io
import logging
import sys
import traceback
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

from fewshot_uq.cli.arguments import build_parser
from fewshot_uq.cli.mistakes import refuse_mistakes
from fewshot_uq.runtime.errors import InputError, first_line, place_in_users_code

USER_MISTAKE = 2
INTERRUPTED = 130
_MODULE_OF_COMMAND = {"list": "listing", "report": "report", "predict": "predict"}


def _fail(message: object, status: int) -> int:
    print(f"fewshot-uq: {message}", file=sys.stderr)
    return status


def _command(name: str) -> Callable[..., None]:
    """Imported late, since most load torch, and without the collector, which slows that down."""
    module = _MODULE_OF_COMMAND.get(name, "commands")
    gc.disable()
    try:
        return resolve_name(f"fewshot_uq.cli.{module}:{name}_command")
    finally:
        gc.freeze()
        gc.enable()


def _complaint(error: Exception) -> str | None:
    """None for a fault of ours, which keeps its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if place_in_users_code(error):
        return f"your code failed with {first_line(error)}. --debug shows the traceback."
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    return None


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal must keep the table
    log = logging.getLogger("fewshot_uq")
    handler = logging.StreamHandler(sys.stdout)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    is_debugging = False
    try:
        arguments = vars(build_parser().parse_args(argv))
        is_debugging = arguments.pop("debug", False)
        command = arguments.pop("command")
        if command == "report":  # its standard output is the document
            handler.setStream(sys.stderr)
        refuse_mistakes(command, arguments)
        _command(command)(**arguments)
    except Exception as error:
        if (complaint := _complaint(error)) is None:
            raise
        if is_debugging:
            traceback.print_exception(error)
        return _fail(complaint, USER_MISTAKE)
    except KeyboardInterrupt:
        return _fail("interrupted. The same command goes on from what is stored.", INTERRUPTED)
    finally:
        log.removeHandler(handler)
    return 0
