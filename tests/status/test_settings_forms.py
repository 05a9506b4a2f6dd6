import re
import typing
from html.parser import HTMLParser

from pydantic import BaseModel

from app.identity.schemas import UserSpec
from app.inventory.schemas import SiteSpec
from app.pages import asking
from app.pages.policy_fields import PARTS
from app.policy.schemas import Policy
from app.site.document import AccountEntry, NodeEntry, PartitionEntry
from app.storage.schemas import StorageTierSpec
from tests.pages.visitors import error_at, value_of, words


class Fields(HTMLParser):
    """The names of a page's fields, and what a browser would send of them."""

    def __init__(self, response):
        super().__init__()
        self.names, self.sent, self._open = set(), {}, None
        self.feed(response.text.partition("<main")[2])

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag in ("input", "select", "textarea"):
            self.names.add(name := given["name"])
            self._open = name if tag != "input" else None
            if tag == "input" and (given["type"] != "checkbox" or "checked" in given):
                self.sent[name] = given.get("value", "")
        elif tag == "option" and ("selected" in given or self._open not in self.sent):
            self.sent[self._open] = given.get("value", "")

    def handle_data(self, text):
        if self.lasttag == "textarea":
            self.sent.setdefault(self._open, text.removeprefix("\n"))


def save(user, path, /, **typed):
    return user.post(path, **Fields(user.get(path)).sent | typed)


def saved(user, path, /, **typed):
    response = save(user, path, **typed)
    assert response.status_code == 303, words(response)


def test_every_key_of_the_site_file_has_a_field(visitor):
    renamed = {"capacity": "capacity_bytes", "free_allowance": "free_bytes"}
    for model, path, named_elsewhere in [
        (SiteSpec, "/settings/site", set()),
        (NodeEntry, "/settings/nodes/new", set()),
        (NodeEntry, "/settings/nodes/edit?names=c1", {"names"}),
        (PartitionEntry, "/settings/partitions/new", set()),
        (PartitionEntry, "/settings/partitions/edit?name=cpu", {"name"}),
        (AccountEntry, "/settings/accounts/new", set()),
        (AccountEntry, "/settings/accounts/edit?name=lab", {"name"}),
        (UserSpec, "/people/users/owner", {"name", "disabled"}),  # the second is a button
        (StorageTierSpec, "/storage/tiers", set()),
    ]:
        keys = {renamed.get(key, key) for key in model.model_fields}
        assert keys - Fields(visitor("admin").get(path)).names == named_elsewhere, path


def test_every_setting_of_the_policy_has_a_field():
    def leaves(model):
        for name, field in model.model_fields.items():
            kinds = (field.annotation, *typing.get_args(field.annotation))
            inner = [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]
            yield from [f"{name}.{leaf}" for leaf in leaves(inner[0])] if inner else [name]

    asked = {".".join((*p.table, key)) for p in PARTS.values() for key in asking.keys(p.groups)}
    assert asked == set(leaves(Policy))


def test_forms_that_are_saved_as_they_came_change_nothing(admin, visitor):
    admin.patch("/accounts/lab", expires_at="2040-01-31T05:00:00Z")
    before = admin.get("/site/export"), admin.get("/policy")["version"]
    for path in (
        *("site", "nodes/edit?names=c1,g1", "partitions/edit?name=cpu", "accounts/edit?name=lab"),
        *(f"policy/{slug}" for slug, part in PARTS.items() if not part.table),
    ):
        saved(visitor("admin"), f"/settings/{path}")
    assert (admin.get("/site/export"), admin.get("/policy")["version"]) == before


def test_a_form_keeps_what_was_changed_while_it_was_open(admin, visitor):
    user, path = visitor("admin"), "/settings/accounts/edit?name=other"
    opened = Fields(user.get(path)).sent
    admin.patch("/accounts/other", members=["outsider", "student"])
    user.post(path, **opened | {"shares": "3"})
    other = admin.get("/accounts/other")
    assert (other["shares"], other["members"]) == (3, ["outsider", "student"])


def test_a_site_is_built_and_changed_by_forms(admin, visitor):
    user = visitor("admin")
    saved(user, "/settings/site", name="Renamed", timezone="Europe/London")
    node = {"cpus": "4", "memory": "8G", "os": "windows, linux", "reboot_time": "5min"}
    saved(user, "/settings/nodes/new", names="w[1-2]", partition="cpu", features="ib, ssd", **node)
    saved(user, "/settings/nodes/edit?names=w1,g1", note="rack 4", features="")
    saved(user, "/settings/partitions/new", name="win", nodes="w[1-2]", max_time="2d")
    saved(user, "/settings/partitions/edit?name=win", max_time="", dedicated="true")
    saved(user, "/settings/partitions/edit?name=gpu", remove="1")
    saved(
        user, "/settings/accounts/new", name="cfd", parent="lab", pis="owner", members="pi\nadmin"
    )
    saved(user, "/settings/accounts/edit?name=cfd", shares="7", expires_at="2040-07-01")

    assert admin.get("/site")["name"] == "Renamed"
    w1, w2, g1 = (admin.get(f"/nodes/{name}") for name in ("w1", "w2", "g1"))
    assert (w1["os"], w1["reboot_time_s"], w1["partitions"]) == ("windows", 300, ["cpu", "win"])
    assert (w1["features"], w2["features"]) == ([], ["ib", "ssd"])
    assert (g1["note"], g1["cpus"], g1["mock"], g1["partitions"]) == ("rack 4", 8, True, [])
    win, cfd = admin.get("/partitions/win"), admin.get("/accounts/cfd")
    assert (win["max_time_s"], win["dedicated"]) == (None, True)
    assert (cfd["shares"], cfd["pis"], len(cfd["members"])) == (7, ["owner"], 3)
    assert cfd["expires_at"].startswith("2040-06-30T23:00")
    assert "w[1-2] 2 nodes" in user.read("/settings/nodes")


def test_a_mistake_is_shown_beside_its_field_and_what_was_typed_is_kept(visitor):
    node = {"names": "n1", "cpus": "2", "memory": "1G"}
    for path, typed, field, cause in [
        ("site", {"timezone": "Europe/Londn"}, "timezone", "Europe/London"),
        ("nodes/new", node | {"memory": "lots"}, "memory", "not a size"),
        ("nodes/new", node | {"names": "c1"}, "names", "already a node"),
        ("partitions/edit?name=cpu", {"default_time": "2d"}, "default_time", "longer than"),
        ("partitions/edit?name=cpu", {"max_time": "60"}, "max_time", "unit"),
        ("accounts/edit?name=lab", {"parent": "project"}, "parent", "below it"),
        ("policy/order", {"fairshare.half_life_s": "5s"}, "fairshare.half_life_s", "60"),
        ("policy/prices", {"prices.gpu_types": "a100 = dear"}, "prices.gpu_types", "decimal"),
        ("policy/weights", {"weights.gpu_types": "a100"}, "weights.gpu_types", "its value"),
        ("policy/qos", {"name": "two words"}, "name", "will not do"),
        ("policy/qos", {"name": "high", "priority": "9"}, "priority", "1"),
    ]:
        response = save(visitor("admin"), f"/settings/{path}", **typed)
        assert cause in error_at(response, field)
        assert value_of(response, field) == typed[field]
    refused = save(visitor("admin"), "/settings/policy/limits", each="user")
    assert "A limit needs running_jobs" in words(refused)


def test_the_policy_is_changed_without_toml(admin, visitor):
    user = visitor("admin")
    saved(user, "/settings/policy/order", **{"fairshare.half_life_s": "3d", "priority.age": "50"})
    saved(user, "/settings/policy/prices", **{"prices.gpu_types": "a100 = 1.25"})
    saved(user, "/settings/policy/qos", name="spare", preemptible="true")
    saved(user, "/settings/policy/qos?entry=spare", max_time_s="4h", preemptible="")
    saved(user, "/settings/policy/partitions", name="gpu", **{"weights.cpu": "0"})
    saved(user, "/settings/policy/partition-prices", name="gpu", cpu_hour="0.02")
    for gpus in "48":
        saved(user, "/settings/policy/limits", each="user", gpus=gpus)
    stale = Fields(user.get("/settings/policy/limits?entry=1")).sent
    saved(user, "/settings/policy/limits?entry=1", remove="1")
    assert user.post("/settings/policy/limits?entry=1", **stale).status_code == 409

    policy = admin.get("/policy")["policy"]
    assert (policy["fairshare"]["half_life_s"], policy["priority"]["age"]) == (3 * 86400, 50)
    assert policy["prices"]["gpu_types"] == {"a100": "1.25"}
    assert policy["prices"]["partitions"]["gpu"]["cpu_hour"] == "0.02"
    assert policy["weights"]["gpu_types"] == {"a100": 100}
    assert policy["partitions"]["gpu"]["weights"]["cpu"] == 0
    spare = policy["qos"]["spare"]
    assert (spare["max_time_s"], spare["preemptible"]) == (4 * 3600, False)
    assert [limit["gpus"] for limit in policy["limits"]] == [8]
    assert "Limit 1 Counted: By user · GPUs: 8" in user.read("/settings/policy")


def test_a_file_is_applied_only_as_its_difference_was_shown(admin, visitor):
    user = visitor("admin")
    text = user.get("/settings/site.toml").text.replace("cpus = 4", "cpus = 6")

    shown = user.post("/settings/file", files={"file": ("site.toml", text.encode("utf-16"))})
    assert "Change node c[1-2] cpus: 4 → 6" in words(shown)
    assert admin.get("/nodes/c1")["cpus"] == 4
    admin.patch("/nodes/g1", note="meanwhile")
    again = user.post("/settings/file", text=text, seen=value_of(shown, "seen"))
    assert (again.status_code, admin.get("/nodes/c1")["cpus"]) == (409, 4)
    assert user.post("/settings/file", text=text, seen=value_of(again, "seen")).status_code == 303
    assert admin.get("/nodes/c1")["cpus"] == 6
    assert error_at(user.post("/settings/file", text="[site]\nnam = 1"), "text").startswith(
        "Line 2"
    )
    assert "UTF-8" in error_at(user.post("/settings/file", files={"file": ("f", b"\xe9")}), "text")


def test_every_link_of_the_hub_leads_to_a_page(visitor):
    admin = visitor("admin")
    links = re.findall(r'class="panel" href="([^"]+)"', admin.get("/settings").text)
    assert len(links) > 15
    assert [path for path in links if admin.http.get(path).status_code != 200] == []


def test_the_form_for_files_saves_every_key_and_keeps_a_refused_value(admin, visitor):
    typed = {"agents": "login, login2", "folders": "/scratch/{user}\r\n\r\n/My labs/{lab}\r\n"}
    typed |= {"keep_days": "3", "max_size": "2 GB", "user_quota": "1 TB"}
    assert visitor("admin").post("/settings/files", **typed).status_code == 303
    assert admin.get("/settings/files") == {
        "agents": ["login", "login2"],
        "folders": ["/scratch/{user}", "/My labs/{lab}"],
        "unshared_partitions": [],
        "keep_days": 3,
        "max_size": "2 GB",
        "user_quota": "1 TB",
    }
    refused = visitor("admin").post("/settings/files", **typed, unshared_partitions="nowhere")
    assert (refused.status_code, 'value="nowhere"' in refused.text) == (422, True)
    assert admin.get("/settings/files")["unshared_partitions"] == []


def test_nodes_that_cannot_be_edited_are_named_beside_the_field(visitor):
    answer = visitor("admin").http.get("/settings/nodes/edit?names=c[1-9]x")
    assert (answer.status_code, value_of(answer, "names")) == (404, "c[1-9]x")
    assert error_at(answer, "names").startswith("There is no node c")
