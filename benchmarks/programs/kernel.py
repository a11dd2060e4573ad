"""Runs one program as a notebook's kernel would: a cell in, a line of JSON out.

The program is reloaded whenever its file has been edited.
"""

import contextlib
import importlib
import io
import json
import logging
import signal
import sys
from pathlib import Path

from .cache import cache


def run(cell, program):
    """The answers that the cell yields, and then the name of what stopped it, if anything did."""
    answers = []
    try:
        with cache.around_cell(), contextlib.redirect_stdout(io.StringIO()):
            for answer in eval(cell, vars(program)):
                answers.append(answer)
    except (Exception, KeyboardInterrupt) as error:
        answers.append(f"raised {type(error).__name__}")
    return answers


def main():
    logging.captureWarnings(True)  # which keeps the peers' deprecations out of the table
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    program = importlib.import_module(f"programs.{sys.argv[1]}")
    path = Path(program.__file__)
    loaded = path.read_text()
    for cell in sys.stdin:
        if path.read_text() != loaded:
            loaded = path.read_text()
            importlib.reload(program)
        print(json.dumps(run(cell, program)), flush=True)


if __name__ == "__main__":
    main()
