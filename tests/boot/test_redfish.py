"""What differs among BMCs, against a stand-in. test_power_emulators.py has the real protocol."""

import json
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from app.switching import power
from app.switching.power import PowerError, redfish

SYSTEMS = "/redfish/v1/Systems"
SYSTEM = f"{SYSTEMS}/1"


class StandInBmc:
    def __init__(self):
        self.action = {"target": "/reset"}
        self.system = {"PowerState": "On", "Actions": {"#ComputerSystem.Reset": self.action}}
        # A document; or a string, which redirects; or a status with its document; or a list of
        # those, which are given in turn.
        self.pages = {SYSTEMS: {"Members": [{"@odata.id": SYSTEM}]}, SYSTEM: self.system}
        self.requests, self.resets = 0, []
        self.refusals = {}  # by reset type, the answers that come before it is taken
        self._http = HTTPServer(("127.0.0.1", 0), _handler_for(self))
        self.host = f"127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def cycle(self):
        power.cycle(f"redfish+http://{self.host}", "root", "hunter2")

    def close(self):
        self._http.shutdown()
        self._http.server_close()


def _handler_for(bmc):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self, page=None):
            bmc.requests += 1
            page = page or bmc.pages.get(self.path, (204, None))
            page = page.pop(0) if isinstance(page, list) else page
            if isinstance(page, str):
                self.send_response(308)
                self.send_header("Location", page)
                page = None
            else:
                status, page = page if isinstance(page, tuple) else (200, page)
                self.send_response(status)
                if status == 202:
                    self.send_header("Location", "/task")
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(b"" if page is None else json.dumps(page).encode())

        def do_POST(self):
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            bmc.resets.append(order["ResetType"])
            if refusals := bmc.refusals.get(order["ResetType"]):
                return self.do_GET(refusals.pop())
            if order["ResetType"] == "ForceOff" and bmc.system["PowerState"]:
                bmc.system["PowerState"] = "Off"
            return self.do_GET()

        def log_message(self, *_):
            pass

    return Handler


@pytest.fixture
def bmc(monkeypatch):
    monkeypatch.setattr(redfish, "POLL_S", 0.01)
    monkeypatch.setattr(redfish, "BUSY_S", 0)
    monkeypatch.setattr(redfish, "OFF_S", 0)
    with closing(StandInBmc()) as bmc:
        yield bmc


@pytest.mark.parametrize(
    ("state", "allowed", "sent"),
    [
        ("On", "On ForceOff ForceRestart PowerCycle", "PowerCycle"),
        ("On", "", "ForceRestart"),
        ("On", "On ForceOff GracefulRestart", "ForceOff On"),
        (None, "On ForceOff", "ForceOff On"),
        ("Off", "On ForceRestart PowerCycle", "On"),
        ("Off", "PushPowerButton", "PushPowerButton"),
    ],
)
def test_the_best_allowed_reset_is_used(bmc, state, allowed, sent):
    bmc.system["PowerState"] = state
    bmc.action["ResetType@Redfish.AllowableValues"] = allowed.split()
    bmc.cycle()
    assert bmc.resets == sent.split()


def refusal(status, message_id):
    error = {"message": "See ExtendedInfo.", "@Message.ExtendedInfo": [{"MessageId": message_id}]}
    return status, {"error": error}


@pytest.mark.parametrize(
    "not_yet",
    [
        refusal(400, "iLO.2.15.InvalidOperationForSystemState"),
        refusal(500, "IDRAC.2.8.SYS518"),
        (503, None),
    ],
)
def test_a_rejected_reset_gives_way_to_the_next_and_a_busy_bmc_is_asked_again(bmc, not_yet):
    bmc.refusals["ForceRestart"] = [refusal(400, "Base.1.8.ActionParameterUnknown")]
    bmc.refusals["On"] = [not_yet] * 2
    bmc.cycle()
    assert bmc.resets == ["ForceRestart", "ForceOff", "On", "On", "On"]


def test_an_order_that_may_have_been_carried_out_is_not_repeated(bmc):
    bmc.refusals["ForceRestart"] = [refusal(500, "Base.1.8.InternalError")]
    with pytest.raises(PowerError, match=r"500 to ForceRestart: Base\.1\.8\.InternalError"):
        bmc.cycle()
    assert bmc.resets == ["ForceRestart"]


@pytest.mark.parametrize(
    ("task", "sent"),
    [
        ([(202, None), (204, None)], "ForceRestart"),
        ([(202, None), (410, None)], "ForceRestart"),
        ((202, None), "ForceRestart"),
        ([(202, None), refusal(400, "Base.1.8.ActionNotSupported")], "ForceRestart ForceOff On"),
    ],
)
def test_an_order_that_becomes_a_task_counts_as_taken_unless_the_task_fails(bmc, task, sent):
    bmc.refusals["ForceRestart"], bmc.pages["/task"] = [(202, None)], task
    bmc.cycle()
    assert bmc.resets == sent.split()


def test_a_document_can_come_by_a_task_and_a_failed_task_is_named(bmc):
    bmc.pages[SYSTEM] = bmc.pages["/reset"] = (202, {"TaskState": "New"})
    bmc.pages["/task"] = [
        bmc.system,
        {"TaskState": "Running"},
        {"TaskState": "Exception", "Messages": [{"Message": "Hot"}]},
    ]
    with pytest.raises(PowerError, match="took ForceRestart and then failed: Hot"):
        bmc.cycle()


def test_a_node_is_not_turned_off_when_nothing_could_turn_it_on(bmc):
    bmc.action["@Redfish.ActionInfo"] = "/info"
    bmc.pages["/info"] = {"Parameters": [{"Name": "ResetType", "AllowableValues": ["ForceOff"]}]}
    with pytest.raises(PowerError, match="only: ForceOff"):
        bmc.cycle()
    assert bmc.resets == []


def test_links_and_redirects_are_followed_only_within_the_bmc(bmc, monkeypatch):
    with closing(StandInBmc()) as other:
        monkeypatch.setenv("HTTP_PROXY", f"http://{other.host}")
        monkeypatch.setenv("NO_PROXY", "")
        monkeypatch.setenv("no_proxy", "")
        bmc.pages |= {SYSTEM: f"http://{bmc.host}{SYSTEM}/", f"{SYSTEM}/": bmc.system}
        bmc.cycle()
        bmc.action["target"] = f"//{other.host}/reset"
        with pytest.raises(PowerError, match="another address"):
            bmc.cycle()
        bmc.pages[SYSTEMS] = f"http://{other.host}{SYSTEMS}"
        with pytest.raises(PowerError, match="another address"):
            bmc.cycle()
        assert (bmc.resets, other.requests) == (["ForceRestart"], 0)


@pytest.mark.parametrize(
    ("path", "page", "cause"),
    [
        (SYSTEMS, {"Members": [{"@odata.id": SYSTEM}, {}]}, f"2 systems.*such as: {SYSTEM}"),
        (SYSTEMS, {"Members": [{"@odata.id": SYSTEM}], "Members@odata.count": 4}, "4 systems"),
        (SYSTEMS, {"Members": 3}, "lists no system"),
        (SYSTEMS, {"Members": [None]}, "link that cannot be read"),
        (SYSTEMS, SYSTEMS, "answered 308"),
        (SYSTEM, (200, None), "other than Redfish"),
        (SYSTEM, {"Actions": []}, "offers no reset"),
        (SYSTEM, {"Name": "x" * 2**20}, "over 1 MiB"),
        ("/reset", (409, {"error": {"message": "No,\nhunter2"}}), r"409 to ForceRestart: No, \*+$"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_answer_is_named(bmc, path, page, cause):
    bmc.pages[path] = page
    with pytest.raises(PowerError, match=cause):
        bmc.cycle()


def test_the_whole_call_is_bounded(bmc, monkeypatch):
    monkeypatch.setattr(power, "LIMIT_S", 0.3)
    bmc.system["PowerState"] = "PoweringOff"
    with pytest.raises(PowerError, match="did not finish within"):
        bmc.cycle()
    assert bmc.resets == []
