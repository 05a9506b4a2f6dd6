"""How do people sign in here, and what do their groups give them?"""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from app.directory import health, settings, signing_in
from app.directory.schemas import Check, GroupRule, LdapSpec, OidcSpec, Provider, SignInSpec
from app.identity import accounts
from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import link, redirect, render
from app.pages.sign_in import callback_url
from app.platform.database import Database, Tx
from app.web.context import Db

router = APIRouter(prefix="/settings/sign-in")

_SPECS: dict[str, type[OidcSpec | LdapSpec]] = {"oidc": OidcSpec, "ldap": LdapSpec}
_RULE_FIELDS = ("group", "account", "role", "provider")


@router.get("")
def show_settings(request: Request, caller: Who, db: Db) -> Response:
    settings.require_keeper(caller)
    return _page(request, db, Form())


@router.post("/groups")
def add_rule(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    settings.require_keeper(caller)
    with form.checking(*_RULE_FIELDS, aliases={"groups": "account"}), db.write() as tx:
        rule = GroupRule.model_validate(form.filled(*_RULE_FIELDS) | {"pi": bool(form["pi"])})
        rules = [each for each in _locked(tx).groups if each != rule]
        return _save(tx, caller, groups=[*rules, rule])
    return _page(request, db, form)


@router.post("/groups/remove")
def remove_rule(caller: Who, db: Db, form: Posted) -> Response:
    """A rule is named by its contents, since its place may have changed."""
    with db.write() as tx:
        rules = [each for each in _locked(tx).groups if each.model_dump_json() != form["rule"]]
        return _save(tx, caller, groups=rules)


@router.post("/{provider}")
def set_provider(
    provider: Provider, request: Request, caller: Who, db: Db, form: Posted
) -> Response:
    settings.require_keeper(caller)
    aliases = {name: f"{provider}_{name}" for name in _SPECS[provider].model_fields}
    with form.checking(aliases=aliases):
        spec = _typed(form, provider)
        if form["action"] == "test":
            checks = signing_in.check(caller, SignInSpec.model_validate({provider: spec}))
            return _page(request, db, form, checks)
        with db.write() as tx:
            return _save(tx, caller, **{provider: spec})
    return _page(request, db, form)


@router.post("/{provider}/remove")
def remove_provider(provider: Provider, caller: Who, db: Db) -> Response:
    with db.write() as tx:
        return _save(tx, caller, **{provider: None})


def _locked(tx: Tx) -> SignInSpec:
    tx.lock("identity")
    return settings.read(tx)


def _save(tx: Tx, caller: Caller, **parts: Any) -> Response:
    settings.save(tx, caller, SignInSpec.model_validate(dict(_locked(tx)) | parts))
    return redirect(link("/settings/sign-in", done="saved"))


def _typed(form: Form, provider: Provider) -> OidcSpec | LdapSpec:
    model = _SPECS[provider]
    texts = {name: form[f"{provider}_{name}"].strip() for name in model.model_fields}
    given: dict[str, Any] = {name: text for name, text in texts.items() if text}
    groups = map(str.strip, texts["required_groups"].splitlines())
    given["required_groups"] = list(filter(None, groups))
    if provider == "ldap":
        given["start_tls"] = bool(texts["start_tls"])
    return model.model_validate(given)


def _shown(spec: SignInSpec, provider: str) -> dict[str, str]:
    saved, shown = spec.provider(provider), {}
    for name, field in _SPECS[provider].model_fields.items():
        value = getattr(saved, name) if saved else not field.is_required() and field.default
        shown[f"{provider}_{name}"] = (
            "\n".join(value) if isinstance(value, list) else str(value or "")
        )
    return shown


def _page(request: Request, db: Database, form: Form, checks: Sequence[Check] = ()) -> Response:
    posted = request.path_params.get("provider")
    for provider, name in (("oidc", "oidc_client_secret"), ("ldap", "ldap_bind_password")):
        if posted == provider and name in form.errors:  # it may be the secret itself
            form.values[name] = ""
    with db.read() as tx:
        spec = settings.read(tx)
        for provider in _SPECS.keys() - {posted}:
            form.values |= _shown(spec, provider)
        return render(
            request,
            tx,
            "sign_in_settings.html",
            form,
            spec=spec,
            posted=posted,
            checks=checks,
            troubles=[each for each in health.report(tx) if not each.ok],
            labs=[each.name for each in accounts.list_accounts(tx) if not each.closed],
            callback_url=callback_url(request),
        )
