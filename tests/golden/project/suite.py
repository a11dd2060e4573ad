"""A user's tests, for `pytest --llm-cache`. An edit would change their keys."""

import golden_app
import pytest

from cachedllm import ReplayMissError, cached_llm_call


@cached_llm_call
def checked(prompt):
    answer = golden_app.complete(golden_app.client, prompt)
    assert answer
    return answer


def test_a_function_of_the_application():
    assert golden_app.global_client("recorded") == "first.invalid | small | recorded"


def test_a_function_whose_assertions_pytest_rewrites():
    assert checked("recorded") == "first.invalid | small | recorded"


def test_another_model_is_not_answered_from_the_recording(monkeypatch):
    monkeypatch.setattr(golden_app, "MODEL", "large")
    with pytest.raises(ReplayMissError):
        checked("recorded")
