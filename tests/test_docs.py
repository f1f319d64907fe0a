"""The Python examples in the README and the docs run, and their links and names are right."""

import inspect
import re

import pytest

import fastgmm
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs_without_error_or_warning(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_the_reference_has_every_public_name_and_method():
    names = set(fastgmm.__all__)
    for kind in (getattr(fastgmm, name) for name in fastgmm.__all__):
        if hasattr(kind, "fit"):
            own = (c for c in kind.__mro__ if c.__module__.startswith("fastgmm"))
            names |= {n for c in own for n, v in vars(c).items() if inspect.isroutine(v)}
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = {name for name in names if not name.startswith(("_", "set_"))}
    assert {name for name in public if f"`{name}" not in page} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        text = (page.parent / target if target else page).read_text("utf-8")
        titles = re.findall(r"^#+ (.*)", text.lower(), re.M)
        assert heading in ["", *(re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles)]
