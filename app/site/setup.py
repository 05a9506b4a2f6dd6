"""A site's first start."""

import os

import psutil
import tomli_w

from app.identity import accounts, tokens, users
from app.identity.caller import OPERATOR, Caller
from app.identity.schemas import AccountSpec, NewToken, UserSpec
from app.inventory import site
from app.platform.database import Tx
from app.policy import versions
from app.policy.schemas import Policy
from app.site.applying import apply_site_file
from app.site.document import SiteFile

ADMIN = "admin"
FALLBACK_ACCOUNT = "default"


def this_machine() -> str:
    """The part of a site file that makes this machine a node, in the default partition."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    node = {
        "names": "local",
        "cpus": cpus or 1,
        "memory": f"{psutil.virtual_memory().total >> 20}M",
        "model": "This machine",
        "local": True,
    }
    partition = {
        "name": "local",
        "nodes": "local",
        "default": True,
        "description": "This machine. Jobs here run as real processes.",
    }
    return f"[[nodes]]\n{tomli_w.dumps(node)}\n[[partitions]]\n{tomli_w.dumps(partition)}"


def set_up(tx: Tx, file: SiteFile | None, *, demo: bool = False) -> list[str]:
    """Makes the site, with the user `admin`, who can submit at once. Returns warnings."""
    site.create_site(tx, demo=demo)
    users.create_user(tx, OPERATOR, UserSpec(name=ADMIN, role="admin"))
    versions.put_in_force(tx, OPERATOR, (file and file.document.policy) or Policy())
    warnings = apply_site_file(tx, OPERATOR, file).warnings if file else []
    if not users.get_user(tx, OPERATOR, ADMIN).accounts:
        if account := accounts.find(tx, FALLBACK_ACCOUNT):
            accounts.join(tx, account.id, users.require(tx, ADMIN).id)
        else:
            accounts.create_account(
                tx, OPERATOR, AccountSpec(name=FALLBACK_ACCOUNT, members=[ADMIN])
            )
    return warnings


def caller_named(tx: Tx, name: str) -> Caller:
    user = users.require(tx, name)
    return Caller(user.id, user.name, user.role)


def issue_admin_token(tx: Tx) -> str:
    return tokens.create_api_token(tx, caller_named(tx, ADMIN), NewToken(name="admin.token")).token
