"""The `cachedllm` command: its arguments. What it does is in `commands`, loaded only if needed."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_EXAMPLES = """examples:
  cachedllm ls --scope acme
  cachedllm purge --older-than 7d
  cachedllm export answers.jsonl --store redis://localhost:6379/0 --prefix helpdesk:

Each command has its own --help. For an encrypted store, set CACHEDLLM_SECRET."""


def _duration(text: str) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
        return float(match[1]) * _UNITS[match[2]]
    raise argparse.ArgumentTypeError("give a number and a unit (s, m, h, d or w), as in 30m or 7d")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cachedllm",
        description="Look after a store of cached model answers.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    where = "a directory or a Redis URL (default: CACHEDLLM_STORE, or the project's .cachedllm)"
    under = "the prefix of a Redis store's keys (default: cachedllm:)"
    parser.add_argument("--store", help=where)
    parser.add_argument("--prefix", help=under)

    def command(name: str, summary: str, filters: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        sub.add_argument("--store", default=argparse.SUPPRESS, help=where)
        sub.add_argument("--prefix", default=argparse.SUPPRESS, help=under)
        sub.add_argument("--json", action="store_true", help="print JSON")
        if filters:
            sub.add_argument("--namespace", help="only this namespace (usually a module's name)")
            sub.add_argument("--scope", "--tenant", dest="tenant", help="only this tenant")
            sub.add_argument("--principal", help="only this principal of the tenant")
        return sub

    command("stats", "count the entries, and what they took to make, by function")
    command("ls", "list the entries")
    show = command("show", "print one entry with its answer", filters=False)
    show.add_argument("key", help="its key, or the start of it, as ls prints")
    purge = command("purge", "remove the entries that match")
    purge.add_argument(
        "--older-than", type=_duration, metavar="AGE", help="in s, m, h, d or w, as in 30m or 7d"
    )
    purge.add_argument("--everything", action="store_true", help="needed if there is no filter")
    export = command("export", "write the entries to a file, as JSON Lines")
    export.add_argument("file", type=Path, metavar="FILE", help="replaced; always plain text")
    load = command("import", "read an export into the store", filters=False)
    load.add_argument("file", type=Path, metavar="FILE", help="an export, or a test's recording")
    return parser


def _redis_store(url: str | None, prefix: str) -> object:
    """The Redis store that --store or else CACHEDLLM_STORE names, under another prefix."""
    from cachedllm.admin import open_store
    from cachedllm.errors import ConfigError
    from cachedllm.stores import RedisStore

    store = open_store(url).store
    if not isinstance(store, RedisStore):
        raise ConfigError("--prefix is for a Redis store. Give its URL with --store.")
    return RedisStore(store.url, prefix=prefix)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    from cachedllm._cli import commands
    from cachedllm._support.display import printable
    from cachedllm.errors import CachedLLMError

    if isinstance(sys.stdout, io.TextIOWrapper):  # stored text may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.prefix is not None:
            arguments.store = _redis_store(arguments.store, arguments.prefix)
        commands.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # `cachedllm ls | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (CachedLLMError, OSError) as error:
        print(f"cachedllm: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
