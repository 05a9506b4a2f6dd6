"""The files that `simulate` reads beside its trace: a site, a policy and scores."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from app.cli import inputs
from app.client.errors import Failure
from app.engine.simulation import Scores
from app.formats.messages import shown
from app.formats.toml_text import read_toml
from app.platform.errors import Refusal
from app.platform.schemas import invalid
from app.policy.schemas import Policy

if TYPE_CHECKING:
    from app.site.document import SiteFile

_MAX_DOCUMENT_BYTES = 4 << 20


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise Failure(f"{name}: {invalid(error.errors()).message}") from None
    except Refusal as refusal:
        raise Failure(f"{name}: {refusal.message}") from None


def read_site(name: str) -> "SiteFile":
    from app.site.document import MAX_FILE_BYTES, read_site_file  # slow to load

    with blaming(name):
        return read_site_file(inputs.read_text(name, MAX_FILE_BYTES))


def choose_policy(site: "SiteFile | None", policy_name: str | None, preset: str | None) -> Policy:
    """A policy file replaces the site's policy whole, and a preset replaces the preset alone."""
    given: dict[str, Any] = {}
    if policy_name:
        given = _document(policy_name)
        if isinstance(given.get("policy"), dict):
            given = given["policy"]
    elif site and site.document.policy:
        given = site.document.policy.model_dump(exclude_unset=True)
    source = policy_name or "The site's policy"
    if preset and given.get("preset") != preset:
        given, source = given | {"preset": preset}, f"{source}, with --preset {preset}"
    with blaming(source):
        return Policy.model_validate(given)


def read_scores(name: str) -> Scores:
    """`lab = 0.25` for all of an account's users, or `lab = {ann = 0.5}` for one."""
    given = _document(name)
    if given.keys() == {"scores"} and isinstance(given["scores"], dict):
        given = given["scores"]
    scores = {}
    for account, entry in given.items():
        for user, score in (entry if isinstance(entry, dict) else {"": entry}).items():
            if type(score) not in (int, float) or not 0 <= score <= 1:
                whose = shown(f"{account}.{user}" if user else account)
                raise Failure(f"{name}: The score of {whose} must be a number from 0 to 1.")
            scores[account, user] = float(score)
    return scores


def _document(name: str) -> dict[str, Any]:
    text = inputs.read_text(name, _MAX_DOCUMENT_BYTES).strip()
    if not text:
        raise Failure(f"{name} is empty.")
    is_json = text.startswith("{")
    try:
        return dict(json.loads(text) if is_json else read_toml(text))
    except (ValueError, RecursionError) as error:
        kind = "JSON" if is_json else "TOML"
        raise Failure(f"{name} cannot be read as {kind}: {str(error)[:200]}.") from None
