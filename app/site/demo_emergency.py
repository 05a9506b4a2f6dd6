"""The demo's request for an emergency, which waits for an answer."""

from datetime import timedelta

from app.emergencies import requests
from app.emergencies.schemas import NewEmergency
from app.inventory import site
from app.platform.database import Tx
from app.site import setup


def fill(tx: Tx) -> None:
    asked = NewEmergency(
        account="imaging-lab",
        reason="An example: a paper's last training runs, before a conference's deadline.",
        ends_at=f"{site.today(tx) + timedelta(days=2)}T17:00",
        partition="dgx-a100",
        gpus=24,
        run_s=30 * 3600,
    )
    requests.ask(tx, setup.caller_named(tx, "pi"), asked)
