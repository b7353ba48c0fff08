import re
from pathlib import Path

import pytest

import torch_boost as tb

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "experiments").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


# The tutorial's Python needs its shell commands, so test_tutorial.py runs both.
WITH_EXAMPLES = [page for page in PAGES if examples(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for number, code in enumerate(examples(page)):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = README.read_text()
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES if page != README]
    assert [path for path in paths if f"({path})" not in readme] == []


def test_the_manual_is_short():
    assert len(PAGES) <= 24
    assert sum(len(page.read_text().split()) for page in PAGES) <= 22_000


def test_every_public_name_has_a_docstring_for_the_api_reference():
    modules = (tb, tb.analysis, tb.plot, tb.lightning)
    assert [name for module in modules for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_the_changelog_begins_with_this_version():
    versions = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    released = [version for version in versions if version != "Unreleased"]
    assert released[0] == tb.__version__
