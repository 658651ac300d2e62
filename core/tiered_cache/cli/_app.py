"""The commands, their flags and their exit codes."""

import inspect
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .._admin import upkeep
from .._admin.warming import Preload
from .._configuration import parse_duration
from .._errors import ConfigurationError, TierError
from .._events import logger
from . import _demo, _doctor, _estimate, _inventory, _transfer
from ._output import Report, counted, progress, show, tell
from ._target import Target

FAILED, MISTAKE, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Inspect and steer a cache of LLM replies.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Text = str | None
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Wait = Annotated[bool, Option("--wait", help="Return once every instance has seen it.")]
_JSON = Annotated[bool, Option("--json", help="Print the result as JSON.")]
_PLACES = {
    "disk": ("PATH", "The SQLite file"),
    "redis": ("URL", "The redis:// URL"),
    "gcs": ("URL", "The gs:// URL"),
    "namespace": ("NAME", "The namespace"),
}


def command(
    name: str | None = None, *, may_create: bool = False
) -> Callable[[Callable[..., Report]], None]:
    """Register a command with `--json`, and with the flags of its `target` if it takes one."""

    def register(function: Callable[..., Report]) -> None:
        own = dict(inspect.signature(function).parameters)
        places = _PLACES if own.pop("target", None) else {}
        shared = [_flag("as_json", _JSON, False)]
        for place, (shape, what) in places.items():
            text = f"{what}, or TIERED_CACHE_{place.upper()}."
            option = Option(metavar=shape, help=text, rich_help_panel="Cache")
            shared.append(_flag(place, Annotated[Text, option], None))

        def call(as_json: bool, **arguments: Any) -> None:
            if places:
                target = Target({p: arguments.pop(p) for p in places}, may_create=may_create)
                with target.cache:
                    report = function(target, **arguments)
            else:
                report = function(**arguments)
            show(report, as_json)
            raise typer.Exit(0 if report.ok else FAILED)

        parameters = [*own.values(), *shared]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name or function.__name__, help=function.__doc__)(call)

    return register


def _flag(name: str, annotation: object, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


@command()
def demo(
    base_url: Annotated[
        Text, Option(metavar="URL", help="An OpenAI-compatible API. The key is OPENAI_API_KEY.")
    ] = None,
    model: Annotated[Text, Option(metavar="NAME", help="The model at --base-url.")] = None,
    redis: Annotated[Text, Option(metavar="URL", help="Add a Redis tier.")] = None,
    gcs: Annotated[Text, Option(metavar="URL", help="Add a Cloud Storage tier.")] = None,
) -> Report:
    """Answer questions through LangChain and LlamaIndex: cold, again and after a restart."""
    return _demo.run(base_url, model, redis, gcs)


@command()
def doctor(target: Target) -> Report:
    """Check each tier's reach, permissions, latency and settings."""
    return _doctor.examine(target)


@command()
def stats(target: Target) -> Report:
    """Show what each tier holds, by model and age."""
    return _inventory.take(target)


@command()
def invalidate(
    target: Target,
    tag: Annotated[list[str] | None, Option(help="End the answers with it. Repeatable.")] = None,
    tenant: Annotated[Text, Option(help="End this tenant's answers, or limit --tag to it.")] = None,
    wait: Wait = False,
    yes: Yes = False,
) -> Report:
    """End the answers with a tag, or those of a tenant."""
    if not tag and tenant is None:
        raise ConfigurationError("Give --tag, --tenant or both. `clear` ends everything.")
    upkeep.labels_for(tag or None, tenant, None)  # a bad name is refused before the question
    which = f" tagged {' or '.join(map(repr, tag))}" if tag else ""
    which += "" if tenant is None else f" of tenant {tenant!r}"
    _confirm(target, f"End the answers{which} in {target}?", yes)
    target.cache.invalidate(tag=tag or None, tenant=tenant, wait=wait)
    data = {"namespace": target.namespace, "tags": tag or [], "tenant": tenant}
    return Report(data, [f"Ended the answers{which} in {target}."])


@command()
def clear(target: Target, wait: Wait = False, yes: Yes = False) -> Report:
    """End every answer in the namespace."""
    _confirm(target, f"End every answer in {target}?", yes)
    target.cache.clear(wait=wait)
    done = f"Ended every answer in {target}. `purge` frees their space."
    return Report({"namespace": target.namespace}, [done])


@command()
def purge(
    target: Target,
    tenant: Annotated[Text, Option(help="Erase all of this tenant's entries instead.")] = None,
    yes: Yes = False,
) -> Report:
    """Erase the entries that have expired or were invalidated."""
    which = "the ended entries" if tenant is None else f"every entry of tenant {tenant!r}"
    ledger = target.ledger()
    if ledger and (absent := ledger.holders - {guarded.name for guarded in target.guarded_tiers}):
        tell(f"Not named, and so not erased: {', '.join(sorted(absent))}.", "yellow")
    _confirm(target, f"Erase {which} in {target}?", yes)
    with progress("Erasing") as advance:
        erased = target.cache.purge(tenant=tenant, progress=advance)
    data = {"namespace": target.namespace, "erased": erased}
    return Report(data, [f"Erased {counted(erased)} in {target}."])


@command(may_create=True)
def warm(
    target: Target,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many entries.")] = None,
    within: Annotated[str, Option(metavar="TIME", help="Stop after it, such as 30s.")] = "none",
) -> Report:
    """Fill the faster tiers from the slower ones, hottest entries first."""
    if len(target.guarded_tiers) < 2:
        raise ConfigurationError("warm needs two tiers or more, such as --redis and --gcs.")
    preload = Preload(target.engine, parse_duration("--within", within), limit)
    if target.ledger():
        with progress("Warming") as advance:
            preload.run(advance)
    target.check_tiers()
    done = f"Copied {counted(preload.copied)} to faster tiers in {target}."
    return Report({"namespace": target.namespace, "copied": preload.copied}, [done])


@command()
def export(
    target: Target,
    file: Annotated[Path, Argument(help="The file to write.")],
    tag: Annotated[list[str] | None, Option(help="Only the answers with it. Repeatable.")] = None,
    tenant: Annotated[Text, Option(help="Only this tenant's answers.")] = None,
) -> Report:
    """Write the live answers to a portable file."""
    chosen = upkeep.labels_for(tag or None, tenant, None) if tag or tenant is not None else []
    return _transfer.export(target, file, set(chosen))


@command("import", may_create=True)
def import_(target: Target, file: Annotated[Path, Argument(help="A file from export.")]) -> Report:
    """Store the answers of an exported file, except those that have ended."""
    return _transfer.import_(target, file)


@command()
def estimate(
    log: Annotated[Path, Argument(help="OpenAI-style requests, one JSON object on each line.")],
    ttl: Annotated[
        list[str] | None, Option(metavar="TIME", help="A lifetime, such as 12h. Repeatable.")
    ] = None,
    price: Annotated[
        list[str] | None,
        Option(metavar="MODEL=IN,OUT", help="Dollars for a million tokens. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="FIELD", help="A logged field that is no part of the request. Repeatable."),
    ] = None,
) -> Report:
    """Forecast the hit rate and the savings from a log of requests."""
    return _estimate.forecast(log, ttl or [], price or [], ignore or [])


def _confirm(target: Target, question: str, yes: bool) -> None:
    if target.ledger() is None:
        tell(f"Nothing has used {target} yet. Is that the right one?", "yellow")
    if yes:
        return
    tell(f"{question} [y/N]")
    answer = sys.stdin.readline()
    if not answer:
        raise ConfigurationError("Nobody answered, so nothing was changed. In a script, add --yes.")
    if answer.strip().lower() not in ("y", "yes"):
        raise typer.Abort


def run(arguments: Sequence[str] | None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    quiet = logging.NullHandler()  # a failure is told once, below
    logger.addHandler(quiet)
    try:
        code = app(list(arguments) or ["--help"], prog_name="tiered-cache", standalone_mode=False)
        return int(code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except typer.Abort:
        return _fail(FAILED, "Stopped. Nothing was changed.")
    except ConfigurationError as error:
        return _fail(MISTAKE, f"Error: {error}")
    except TierError as error:
        return _fail(FAILED, f"Error: {error}")
    except OSError as error:
        code = MISTAKE if error.filename else FAILED
        return _fail(code, f"Error: {error.filename or 'I/O'}: {error.strerror or error}.")
    except Exception as error:
        # Typer would print its usage errors itself, with any password that was typed.
        if not hasattr(error, "format_message"):
            raise
        return _fail(MISTAKE, f"Error: {error.format_message()} (see --help)")
    finally:
        logger.removeHandler(quiet)


def _fail(code: int, message: str) -> int:
    tell(message, "red")
    return code
