"""Whose code is keyed, and which version of it."""

import pytest

from cachedllm import CacheWarning, cached_llm_call

ASK = """
from cachedllm import cached_llm_call
@cached_llm_call
def ask(prompt): return "old"
"""


def test_it_is_the_code_that_runs_and_not_what_the_file_says_by_now(python, tmp_path):
    (tmp_path / "app.py").write_text(ASK)
    script = """
        import app, pathlib
        file = pathlib.Path("app.py")
        file.write_text(file.read_text().replace("old", "new"))
        print(app.ask("q"))
    """
    assert [python(script), python(script)] == ["old", "new"]


def test_a_function_that_is_changed_in_place_misses():
    def helper():
        return "old"

    @cached_llm_call
    def ask(prompt):
        return helper()

    ask("q")
    helper.__code__ = (lambda: "new").__code__  # as %autoreload does
    assert ask("q") == "new"


def test_defaults_that_are_changed_in_place_count():
    def plain(prompt, model):
        return model

    ask = cached_llm_call(plain)
    assert ask("q", "a") == "a"
    for model in "bc":
        plain.__defaults__ = (model,)
        assert ask("q") == model


def test_a_wrapped_sdk_method_follows_its_clients_endpoint(openai_client):
    create = cached_llm_call(openai_client.chat.completions.create)
    keys = []
    for url in ("http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1", "http://127.0.0.1:1/v1"):
        openai_client.base_url = url
        keys.append(create.cache_key(model="m", messages=[]))
    assert keys[0] == keys[2] != keys[1]


def test_an_installed_package_is_the_users_code_only_if_it_holds_the_function(python, tmp_path):
    def install(ours, theirs):
        for package, text in (("ours", ours), ("theirs", theirs)):
            (folder := tmp_path / "site-packages" / package).mkdir(parents=True, exist_ok=True)
            (folder / "text.py").write_text(f"def get(): return {text!r}")
        (tmp_path / "site-packages/ours/__init__.py").write_text(
            "from . import text\nimport theirs.text"
            + ASK.replace('"old"', "text.get() + theirs.text.get()")
        )
        return python("import ours; print(ours.ask('q'))", env={"PYTHONPATH": "site-packages"})

    assert [install("a", "x"), install("b", "x"), install("b", "y")] == ["ax", "bx", "bx"]


def test_code_that_names_an_sdk_reads_its_endpoint(monkeypatch):
    import openai

    @cached_llm_call
    def ask(prompt):
        return openai.chat.completions.create(model="a", messages=[prompt])

    keys = {ask.cache_key("q")}
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    keys.add(ask.cache_key("q"))
    monkeypatch.setattr(openai, "base_url", "http://127.0.0.1:2/v1")
    keys.add(ask.cache_key("q"))
    monkeypatch.setattr(openai, "api_key", "sk-rotated")
    keys.add(ask.cache_key("q"))
    assert len(keys) == 3


@pytest.mark.local_model
def test_a_torch_module_misses_once_it_has_been_trained():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1)

    @cached_llm_call
    def predict(x):
        return model(torch.tensor([x])).item()

    with pytest.warns(CacheWarning, match="model cannot be described"):
        before = predict(1.0)
    assert (predict(1.0), predict.cache_info().hits) == (before, 1)
    model(torch.ones(1)).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert predict(1.0) != before
