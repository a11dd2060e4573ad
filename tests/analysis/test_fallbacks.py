"""What an `except` block returns is not stored, and an answer that only resembles it is."""

from dataclasses import dataclass

import pytest

from cachedllm import cached_llm_call
from tests.support.warned import any_warnings, one_warning


@dataclass
class Score:
    label: str
    why: str


SOURCE = """
import enum
SORRY, TEXTS = "Sorry, try later.", {{"down": ["unknown", 0]}}
class Label(enum.Enum):
    UNKNOWN, SPAM = range(2)
class Bot:
    default = "n/a"
    def ask(self, result):
        try:
            return result[0]
        except IndexError as error:
            {}
        return "after the block"
"""

# The body of the block, and a real answer that is close to what it gives.
CASES = [
    ("return 'unknown'", "unknown."),
    ("return 0", False),
    ("return []", [0]),
    ("return ['a', 'b', 'c']", ["c", "b", "a"]),
    ("return {'safe': False, 'flagged': True}", {"safe": True, "flagged": False}),
    ("return {'label': SORRY, 'why': str(error)}", {"label": "spam", "why": "Sorry, try later."}),
    ("return None, str(error)", ("text", None)),
    ("return f'Failed: {error}'", "Failed attempts teach."),
    ("return 'Failed: {}'.format(error)", "Failed."),
    ("return 'Failed: %s' % error", "Failed."),
    ("return SORRY + str(error)", "Sorry."),
    ("return SORRY", "Sorry, try later"),
    ("return TEXTS['down']", ["unknown", 1]),
    ("return dict(TEXTS)", {"down": ["unknown", 1]}),
    ("return TEXTS.copy()", {}),
    ("return {'error': str(error)}", {"error": None}),
    ("return Score(label='unknown', why=str(error))", Score(label="spam", why="unknown")),
    ("return self.default", "N/A"),
    ("return Label.UNKNOWN", 0),
    ("return 'this' if result else SORRY", "that"),
    ("text = SORRY; print(error); return text", "text"),
    ("pass", "after"),
]


def bot(block):
    names = {"__name__": "notebook", "Score": Score}
    exec(SOURCE.format(block), names)
    return cached_llm_call(names["Bot"]().ask)


@pytest.mark.parametrize(("block", "answer"), CASES, ids=[block for block, _ in CASES])
def test_a_fallback_is_not_stored_and_an_answer_is(block, answer):
    ask = bot(block)
    with one_warning("except block"):
        ask([]), ask([])
    assert ask.cache_info().hits == 0
    assert ask([answer]) == ask([answer]) == answer
    assert ask.cache_info().hits == 1


@pytest.mark.parametrize("block", ["return None", "return str(error)", "return [str(error)]"])
def test_a_block_that_says_nothing_about_its_result_rules_out_no_answer(block):
    ask = bot(block)
    for answer in ("text", ["text"]):
        ask([answer]), ask([answer])
    assert ask.cache_info().hits == 2


def test_none_is_not_a_fallback():
    with any_warnings() as caught:
        bot("return None")([])
    assert not caught
