"""Every code block of the manual runs, and every link leads somewhere."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

import cachedllm
from tests.conftest import ROOT
from tests.support.servers import redis_server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REDIS = "redis://localhost:6379"


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, provider, python, tmp_path, monkeypatch):
    """Its Python blocks are one script, bar those that name a file. Then its commands run."""
    text = page.read_text()
    monkeypatch.delenv("CACHEDLLM_STORE")
    for sdk, url in (("OPENAI", f"{provider.url}/v1"), ("ANTHROPIC", provider.url)):
        monkeypatch.setenv(f"{sdk}_BASE_URL", url)
        monkeypatch.setenv(f"{sdk}_API_KEY", "none")
    with ExitStack() as stack:
        if REDIS in "".join(blocks(text, "(?:python|console)")):
            text = text.replace(REDIS, stack.enter_context(redis_server(tmp_path)).url)
        script = []
        for block in blocks(text, "python"):
            if named := re.match(r"# (\w+\.py)\n", block):
                (tmp_path / named[1]).write_text(block)
            else:
                script.append(block)
        python("\n".join(script))
        for line in re.findall(
            r"^\$ ((?:cachedllm|pytest).*)", "".join(blocks(text, "console")), re.M
        ):
            command = [sys.executable, "-m", *shlex.split(line, comments=True)]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    names = set(cachedllm.__all__)
    assert all(hasattr(cachedllm, name) for name in names)
    assert names - set(re.findall(r"\w+", reference)) == set()
