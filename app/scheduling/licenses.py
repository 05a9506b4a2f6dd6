"""Software licences, with how many are in use."""

from pydantic import BaseModel

from app.platform.database import Tx
from app.policy import versions
from app.scheduling import scene


class LicenseView(BaseModel):
    name: str
    count: int
    in_use: int
    os: str | None


def list_licenses(tx: Tx) -> list[LicenseView]:
    owned = sorted(versions.in_force(tx).policy.licenses.items())
    return [
        LicenseView(
            name=name,
            count=each.count,
            in_use=scene.state(tx).amounts(("license", name))[0],
            os=each.os,
        )
        for name, each in owned
    ]
