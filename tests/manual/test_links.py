"""What the README and the docs point to is there."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2].resolve()
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))

each_page = pytest.mark.parametrize(
    "page", [README, *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """Each link or picture within the project, as its file and its anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_its_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


@each_page
def test_the_source_files_that_it_names_exist(page):
    """A page may leave off a leading `app/` or `tests/`."""
    named = re.findall(r"`(\w+/[\w/]+\.py|(?:app|workers|tests|scripts)/[a-z_/.-]+)`", prose(page))
    folders = [ROOT, ROOT / "app", ROOT / "tests"]
    assert [name for name in named if not any((each / name).exists() for each in folders)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == set()


def test_every_picture_is_shown():
    shown = {file for page in (README, *PAGES) for file, _ in links(page)}
    assert set((ROOT / "docs/images").iterdir()) - shown == set()
