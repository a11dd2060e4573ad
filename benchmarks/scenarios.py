"""What a person does with each of `programs/`, and the least that each step can cost.

The ideal pays once for each request, or text to embed, that has no good answer yet. An error is
free. A filtered reply is paid for, and so is one that Ctrl-C cuts off.
"""

from typing import NamedTuple


class Step(NamedTuple):
    title: str
    cell: str
    ideal: int
    edit: tuple[str, str] | None = None  # in the program's source, replace the one by the other
    restart: bool = False
    trouble: tuple[str, ...] = ()  # what happens to its first requests: see `bill.Model`
    raises: str | None = None  # how the cell ends with no cache


def notebook(rows):
    label_all, few, half = f"label_all(0, {rows})", rows // 4, rows // 2
    new_rows, samples = f"label_all({rows}, {2 * rows})", f"five_samples(0, {few})"
    printing = "    print(reply)\n    return parse(reply)"
    return [
        Step("first run", label_all, rows),
        Step("fix the parsing", label_all, 0, edit=('(":")[1]', '(":")[1].strip()')),
        Step("add a print", label_all, 0, edit=("    return parse(reply)", printing)),
        Step("rename a helper", label_all, 0, edit=("parse(", "read_label(")),
        Step("change the prompt", label_all, rows, edit=("positive", "favourable")),
        Step("undo it", label_all, 0, edit=("favourable", "positive")),
        Step("five samples", samples, 4 * few),  # the first run gave each row one
        Step(
            "interrupt new rows",
            new_rows,
            half + 1,
            trouble=("none",) * half + ("interrupt",),
            raises="KeyboardInterrupt",
        ),
        Step("resume", new_rows, rows - half),
        Step("restart", f"label_all(0, {2 * rows})", 0, restart=True),
        Step("the samples again", samples, 0),
    ]


def agent(rows):
    """A task is five requests: the model asks about shelves 0 to 3 in turn, and then answers."""
    tasks = rows // 4

    def ask(start, stop, stock=(5, 6, 7, 8)):
        return f"ask_all({start}, {stop}, {stock})"

    return [
        Step("first run", ask(0, tasks), 5 * tasks),
        Step("repeat", ask(0, tasks), 0),
        Step("restart", ask(0, tasks), 0, restart=True),
        Step("crash at step 4", ask(tasks, tasks + 1, (5, 6, 7)), 4, raises="TypeError"),
        Step("resume", ask(0, tasks + 1), 1, restart=True),
        # Only the last two requests of each task hold what is on shelf 2.
        Step("changed tool data", ask(0, tasks, (5, 6, 0, 8)), 2 * tasks),
    ]


def outage(rows):
    few = rows // 4
    first, second = f"summarise_all(0, {rows})", f"summarise_all({rows}, {2 * rows})"
    return [
        Step("an outage", first, rows - few, trouble=("outage",) * few),
        Step("after the outage", first, few),
        Step("filtered replies", second, rows, trouble=("filter",) * few),
        Step("after the filter", second, few),
        Step("restart", f"summarise_all(0, {2 * rows})", 0, restart=True),
    ]


def corpus(rows):
    texts = 50 * rows
    edited = range(1, texts, 100)
    return [
        Step("first run", f"embed_all(1, {texts + 1})", texts),
        Step("add one at the front", f"embed_all(0, {texts + 1})", 1),
        Step("edit 1%", f"embed_all(0, {texts + 1}, {edited})", len(edited)),
        Step("restart", f"embed_all(0, {texts + 1}, {edited})", 0, restart=True),
    ]


SCENARIOS = {scenario.__name__: scenario for scenario in (notebook, agent, outage, corpus)}
