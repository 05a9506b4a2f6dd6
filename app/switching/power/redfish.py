"""Power through Redfish."""

import asyncio
import hashlib
import json
import ssl
from contextlib import suppress
from typing import Any

import httpx

from app.formats.bmc import Bmc
from app.switching.power.errors import Failure

POLL_S = 1.0
BUSY_S = 2.0
OFF_S = 10.0
"""The wait after a ForceOff, where the BMC does not say what state the power is in."""
_TRIES = 5
_TASK_POLLS = 8
"""So that three orders and `OFF_S` still leave the time to turn a node on again."""
_MAX_BYTES = 1024**2
_MAX_REDIRECTS = 3
_STATES = {
    "On": "on",
    "Off": "off",
    "PoweringOn": "powering on",
    "PoweringOff": "powering off",
    "Paused": "paused",
}
# Best first. None is graceful, since the node's OS is past asking.
_RESTART = ("PowerCycle", "ForceRestart")
_POWER_ON = ("On", "ForceOn", "PushPowerButton")
_USUAL_TYPES = ["On", "ForceOff", "ForceRestart"]
_NOT_READY = ("SYS518", "InvalidOperationForSystemState")
"""What iDRAC and iLO answer while they finish the operation before, such as a ForceOff."""
_TASK_GOING = ("New", "Pending", "Starting", "Running")
_TASK_FAILED = ("Exception", "Killed", "Cancelled")
_TASK_UNSEEN = (401, 403, 404, 410)
"""A BMC may forget a task once it has ended, or not show it to an operator."""


class _Rejected(Failure):
    """The BMC did nothing, and may take another kind of reset."""


async def state(bmc: Bmc, user: str, password: str) -> str:
    async with _connect(bmc, user, password) as http:
        return _state_of(await _ask(http, bmc.system or await _only_system(http)))


async def cycle(bmc: Bmc, user: str, password: str) -> None:
    async with _connect(bmc, user, password) as http:
        path = bmc.system or await _only_system(http)
        system = await _ask(http, path)
        action = _field(system, "Actions", "#ComputerSystem.Reset")
        if not (target := _field(action, "target")):
            raise Failure(f"offers no reset of {path}")
        allowed = await _allowed_types(http, action)
        is_on = _state_of(system) not in ("off", "powering off")
        rejection: Failure | None = None
        for restart in (each for each in _RESTART if is_on and each in allowed):
            try:
                await _ask(http, target, {"ResetType": restart})
                return
            except _Rejected as error:
                rejection = error
        # Settled first, so that a node is never turned off with no way to turn it on.
        power_on = next((each for each in _POWER_ON if each in allowed), None)
        if not power_on or (is_on and "ForceOff" not in allowed):
            offered = ", ".join(map(str, allowed))
            cause = "allows no reset that would start the node afresh, only"
            raise rejection or Failure(cause, offered)
        if is_on:
            await _ask(http, target, {"ResetType": "ForceOff"})
        if is_mute := _state_of(system) == "unknown":
            await asyncio.sleep(OFF_S)
        while not is_mute and _state_of(system) != "off":
            await asyncio.sleep(POLL_S)
            system = await _ask(http, path)
        await _ask(http, target, {"ResetType": power_on})


def _state_of(system: Any) -> str:
    return _STATES.get(str(_field(system, "PowerState")), "unknown")


async def _only_system(http: httpx.AsyncClient) -> Any:
    page = await _ask(http, "/redfish/v1/Systems")
    paths = [_field(member, "@odata.id") for member in _list(page, "Members")]
    if not paths:
        raise Failure("lists no system")
    total = _field(page, "Members@odata.count")  # of every page
    if (count := max(len(paths), total if isinstance(total, int) else 0)) > 1:
        raise Failure(f"has {count} systems. End its address with this node's, such as", paths[0])
    return paths[0]


async def _allowed_types(http: httpx.AsyncClient, action: Any) -> list[Any]:
    allowed = _list(action, "ResetType@Redfish.AllowableValues")
    if not allowed and (link := _field(action, "@Redfish.ActionInfo")):
        for parameter in _list(await _ask(http, link), "Parameters"):
            if _field(parameter, "Name") == "ResetType":
                allowed = _list(parameter, "AllowableValues")
    return allowed or _USUAL_TYPES


def _field(document: Any, *names: str) -> Any:
    for name in names:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _list(document: Any, *names: str) -> list[Any]:
    found = _field(document, *names)
    return found if isinstance(found, list) else []


async def _ask(http: httpx.AsyncClient, link: Any, order: dict[str, str] | None = None) -> Any:
    """Gets a document, or posts an order."""
    url = http.base_url
    for _ in range(_MAX_REDIRECTS + 1):
        url = _follow(url, link)
        response, document = await _once_ready(http, url, order)
        if not response.has_redirect_location or (order and response.status_code == 303):
            break
        link = response.headers["Location"]
    if response.status_code == httpx.codes.ACCEPTED:
        ended = await _end_of_task(http, url, response.headers.get("Location"))
        if ended is None and not order:
            raise Failure(f"put off its answer to {url.path}, and never gave it")
        response, document = ended or (response, None)
    status, asked = response.status_code, order["ResetType"] if order else url.path
    if status == httpx.codes.UNAUTHORIZED:
        raise Failure("refused the user or password")
    if not response.is_success:
        fault = _Rejected if status == httpx.codes.BAD_REQUEST else Failure
        raise fault(f"answered {status} to {asked}", _complaint(document))
    if _field(document, "TaskState") in _TASK_FAILED:
        raise Failure(f"took {asked} and then failed", _said(_field(document, "Messages")))
    if not order and not isinstance(document, dict):
        raise Failure(f"answered {url.path} with something other than Redfish")
    return document


async def _end_of_task(
    http: httpx.AsyncClient, url: httpx.URL, monitor: str | None
) -> tuple[httpx.Response, Any] | None:
    """The answer that a 202 put off. None if it cannot be had soon: a reset's task may last as long
    as the boot, so that is no sign of failure."""
    with suppress(Failure):
        for _ in range(_TASK_POLLS):
            await asyncio.sleep(POLL_S)
            response, document = await _exchange(http, _follow(url, monitor), None)
            if response.status_code in _TASK_UNSEEN or response.is_redirect:
                break
            # Some point to the task itself, which answers 200 while it runs.
            is_going = _field(document, "TaskState") in _TASK_GOING
            if not is_going and response.status_code not in (202, 503):
                return response, document
    return None


async def _once_ready(
    http: httpx.AsyncClient, url: httpx.URL, order: dict[str, str] | None
) -> tuple[httpx.Response, Any]:
    """An order is sent again only after an answer which says that it was not carried out."""
    for _ in range(_TRIES - 1):
        response, document = await _exchange(http, url, order)
        is_early = response.is_error and any(each in str(document) for each in _NOT_READY)
        is_busy = response.status_code == 503 if order else response.is_server_error
        if not (is_early or is_busy):
            return response, document
        await asyncio.sleep(BUSY_S)
    return await _exchange(http, url, order)


def _complaint(document: Any) -> Any:
    error = _field(document, "error")
    return _said(_field(error, "@Message.ExtendedInfo")) or _field(error, "message")


def _said(messages: Any) -> Any:
    """A message needs only its id, and iLO gives no more."""
    first = messages[0] if isinstance(messages, list) and messages else messages
    said = (_field(first, name) for name in ("Message", "MessageId", "MessageID"))
    return next(filter(None, said), None)


def _follow(url: httpx.URL, link: Any) -> httpx.URL:
    """Every request carries the password, so none may leave the BMC or its TLS."""
    try:
        target = url.join(link) if isinstance(link, str) else None
    except (httpx.InvalidURL, ValueError):
        target = None
    if target is None:
        raise Failure("gave a link that cannot be read")
    if (target.scheme, target.netloc) != (url.scheme, url.netloc):
        raise Failure("pointed to another address, which was not followed", target)
    return target


async def _exchange(
    http: httpx.AsyncClient, url: httpx.URL, order: dict[str, str] | None
) -> tuple[httpx.Response, Any]:
    body = bytearray()
    try:
        async with http.stream("POST" if order else "GET", url, json=order) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise Failure(f"sent an answer of over {_MAX_BYTES // 1024**2} MiB")
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Failure(
                "has a certificate that is not trusted. Add ?sha256=FINGERPRINT or ?ca_file=PATH "
                "to its address",
                error,
            ) from None
        raise Failure("did not answer", str(error) or type(error).__name__) from None
    try:
        return response, json.loads(body)
    except (ValueError, RecursionError):
        return response, None


def _connect(bmc: Bmc, user: str, password: str) -> httpx.AsyncClient:
    scheme = "https" if bmc.scheme == "redfish" else "http"
    return httpx.AsyncClient(
        base_url=httpx.URL(scheme=scheme, host=bmc.host, port=bmc.port),
        auth=(user, password),
        # Some BMCs drop a connection that is kept, and an order lost that way cannot be repeated.
        headers={"Accept": "application/json", "OData-Version": "4.0", "Connection": "close"},
        verify=_pinned(bmc.fingerprint) if bmc.fingerprint else _trusting(bmc.ca_file),
        timeout=httpx.Timeout(30, connect=10),
        trust_env=False,  # a proxy is another host
    )


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Failure(
            f"was not asked: cannot read certificates from {ca_file}: {error.strerror}"
        ) from None


def _pinned(fingerprint: bytes) -> ssl.SSLContext:
    """Trusts one certificate, whatever its name and dates: a BMC's own are seldom right."""

    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            found = hashlib.sha256(self.getpeercert(binary_form=True) or b"").digest()
            if found != fingerprint:
                raise Failure(f"has another certificate, whose sha256 is {found.hex()}")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.sslobject_class = Pinned
    return context
