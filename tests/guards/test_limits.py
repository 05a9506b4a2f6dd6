"""Input far past a stated limit is refused in words that name it, within caps on CPU and memory."""

import json
import os
import re
import subprocess
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_origin

import pytest

import app.server  # noqa: F401  which loads every schema
from app import protocol
from app.platform.schemas import Input, _max_length
from tests.guards.heavy import HEAVY
from tests.guards.limits import LIMITS

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def answers(request, sqlite_templates, tmp_path_factory):
    """One child tries all the chosen limits, and another takes over if a cap kills it."""
    chosen = [each for each in request.session.items if "answers" in each.fixturenames]
    names, found = [e.callspec.params["name"] for e in chosen if e.path == request.path], []
    while left := names[len(found) :]:
        folder = tmp_path_factory.mktemp("capped")
        with sqlite_templates.copy("site", folder) as url:
            child = subprocess.run(
                [sys.executable, "-m", "tests.guards.capped", url, folder, *left],
                cwd=ROOT,
                env=os.environ | {"MALLOC_ARENA_MAX": "1"},  # or each thread reserves 64 MiB
                stdout=subprocess.PIPE,
            )
        assert child.returncode <= 0
        found += map(json.loads, child.stdout.splitlines())
        found += [{"fault": f"killed by signal {-child.returncode}"}] * (child.returncode < 0)
    return dict(zip(names, found, strict=True))


def names(text, figure):
    """Whether the text has that figure whole, with or without commas."""
    text, figure = (re.sub(r"(?<=\d),(?=\d{3})", "", " ".join(e.split())) for e in (text, figure))
    return bool(re.search(rf"(?<!\d){re.escape(figure)}(?!\d)", text))


@pytest.mark.long
@pytest.mark.parametrize("name", LIMITS)
def test_input_far_past_it_is_refused_within_the_caps(answers, name):
    limit, answer = LIMITS[name], answers[name]
    assert "fault" not in answer, answer["fault"]
    assert names(answer["refusal"], limit.said or limit.stated), answer["refusal"][:300]
    assert len(answer["refusal"]) < 2000
    assert names((ROOT / f"docs/{limit.page}.md").read_text(), limit.stated)


@pytest.mark.long
@pytest.mark.parametrize("name", HEAVY)
def test_heavy_input_is_read_within_the_caps(answers, name):
    assert "fault" not in answers[name], answers[name]["fault"]


def kinds_of(model):
    return [model, *(each for kind in model.__subclasses__() for each in kinds_of(kind))]


def test_every_list_and_table_that_can_be_sent_has_a_limit():
    collections = {
        f"{model.__name__}.{name}": _max_length(field)
        for model in kinds_of(Input)
        for name, field in model.model_fields.items()
        if re.search(r"\b(list|dict|set)\[", str(field.annotation))
        and not model.__name__.endswith("View")
    }
    assert collections["JobRequest.environment"] == 5000
    assert [name for name, most in collections.items() if not most] == []


def lists_in(kind):
    for inner in get_args(kind):
        yield from lists_in(inner)
    for field in fields(kind) if is_dataclass(kind) else ():
        yield from lists_in(field.type)
        if list in map(get_origin, (field.type, *get_args(field.type))):
            yield field


def test_every_list_that_an_agent_sends_is_refused_at_its_first_bad_item():
    sent = protocol.Watch | protocol.Report | protocol.FileWatch | protocol.FileAnswer
    found = {field.name: field.metadata.get("fail_fast") for field in lists_in(sent)}
    assert found["processes"]
    assert [name for name, stops in found.items() if not stops] == []
