"""The examples in the README and the manual run, and their links resolve.

`python -m tests.test_docs` brings the README's line counts up to date.
"""

import os
import re
from unittest import mock

import pytest

from tests.course.course import read
from tests.course.refresh import anchors, prose
from tests.support.command import ROOT
from tests.support.server import calling, native

READMES = [ROOT / "README.md", ROOT / "README.zh-CN.md"]
PAGES = [*READMES, *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page, server, folder, monkeypatch):
    """The blocks of one page share their names. Returns those names."""
    monkeypatch.chdir(folder)
    names = {"__name__": "example"}
    with mock.patch.dict(os.environ, LLM_MODEL_ID="m", LLM_BASE_URL=server.url):
        for block in re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8")):
            exec(compile(block, page.name, "exec"), names)
    return names


@pytest.mark.parametrize("page", PAGES[2:], ids=lambda page: page.name)
def test_examples_run(page, serve, tmp_path, monkeypatch):
    names = run_examples(page, serve(), tmp_path, monkeypatch)
    assert ("__builtins__" in names) == ("```python" in page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", READMES, ids=lambda page: page.name)
def test_readme_example_calls_its_tool(page, serve, tmp_path, monkeypatch, capsys):
    server = serve(
        [calling(native("add", {"a": 2, "b": 3})), lambda b: b["messages"][-1]["content"]]
    )
    run_examples(page, server, tmp_path, monkeypatch)
    assert capsys.readouterr().out.startswith("5\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[2:] if f"(docs/{page.name}" not in read(READMES[0])] == []


def recounted(page):
    def count(found):
        return f"{found[1]} {len(read(ROOT / found[2]).splitlines())}"

    return re.sub(r"(\]\((addons/[\w/]+\.py)\)) \d+", count, read(page))


@pytest.mark.parametrize("page", READMES, ids=lambda page: page.name)
def test_line_counts_are_true(page):
    assert "](addons/sessions.py) " in read(page)
    assert read(page) == recounted(page), "Run: python -m tests.test_docs"


if __name__ == "__main__":
    for readme in READMES:
        readme.write_text(recounted(readme), encoding="utf-8", newline="\n")
