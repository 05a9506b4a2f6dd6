import re
from urllib.parse import urlsplit

import pytest

from app.platform.resources import TEMPLATES
from tests.pages.visitors import page_routes, words

HOSTILE = "<img src=x onerror='a'>\"{{7*7}}"


@pytest.fixture(scope="module")
def addresses():
    """Every route of the pages, by method, so that a new one is covered without being listed."""
    samples = {"action": "cancel", "name": "c1"}
    found = {"get": [], "post": []}
    for route in page_routes():
        path = re.sub(r"{(\w+)}", lambda part: samples.get(part[1], "1"), route.path)
        for method in route.methods - {"HEAD"}:
            found[method.lower()].append(path)
    assert {"/jobs/new", "/sign-out", "/sign-in"} <= set(found["post"])
    return found


def private(paths):
    return [path for path in paths if not path.startswith("/sign-in")]


def test_every_page_sends_a_stranger_to_sign_in(cluster, owner, addresses):
    headers = {"Authorization": f"Bearer {owner.token}"}  # which is no session
    for method, paths in addresses.items():
        for path in private(paths):
            response = cluster.browser().request(method, path, headers=headers)
            assert response.status_code == 303, path
            assert response.headers["location"].startswith("/sign-in")


def test_a_refresh_is_told_that_the_session_ended(cluster):
    assert cluster.browser().get("/", headers={"X-Refresh": "1"}).status_code == 401


def test_every_signed_in_post_needs_the_sessions_own_token(visitor, addresses):
    for path in private(addresses["post"]):
        for token in ("", "é", visitor("owner").csrf_token):
            response = visitor("admin").post(path, csrf_token=token)
            assert response.status_code == 403, path
            assert "out of date" in words(response)


def test_every_post_from_another_site_is_refused(visitor, addresses):
    for path in addresses["post"]:
        for headers in (
            {"Origin": "https://a.example"},
            {"Origin": "http://testserver:8000"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            response = visitor("admin").post(path, headers=headers)
            assert response.status_code == 403, (path, headers)
            assert "another site" in words(response)


def test_the_public_address_counts_as_this_site_behind_a_proxy(cluster, admin):
    cluster.settings.public_url = "https://Cluster.example:443/"
    link = urlsplit(admin.post("/users/owner/sign-in-link")["url"]).path
    headers = {"Origin": "https://cluster.example", "Sec-Fetch-Site": "same-origin"}
    assert cluster.browser().post(link, headers=headers).status_code == 303


def test_script_output_and_private_fields_are_for_the_owner_and_admins(cluster, owner, visitor):
    owner.submit("echo secret-script", partition="cpu", time_limit_s=60, comment="secret-comment")
    cluster.settle()
    cluster.mock.upload(1, 0, b"secret-output")
    for name in ("owner", "admin"):
        seen = set(re.findall(r"secret-(\w+)", visitor(name).get("/jobs/1").text))
        assert seen == {"script", "comment", "output"}
    for name in ("teammate", "pi", "committee", "outsider"):
        assert "secret-" not in visitor(name).get("/jobs/1").text
        for path in ("/jobs/1/tail", "/jobs/1/output"):
            assert visitor(name).http.get(path).status_code == 403


def test_only_the_owner_a_pi_or_an_admin_may_cancel(owner, visitor):
    job = owner.submit(hold=True)
    for name in ("teammate", "committee", "outsider"):
        assert "Cancel job" not in visitor(name).read("/jobs/1")
        assert visitor(name).post("/jobs/1/cancel").status_code == 403
    assert owner.job(job)["state"] == "held"
    assert visitor("pi").post("/jobs/1/cancel").status_code == 303
    assert owner.job(job)["state"] == "cancelled"


@pytest.mark.parametrize("name", ["pi", "committee"])
def test_people_and_node_service_are_for_admins(visitor, name):
    user = visitor(name)
    assert user.http.get("/people").status_code == 403
    assert user.post("/people", name="new").status_code == 403
    assert user.post("/people/admin/sign-in-link").status_code == 403
    assert user.post("/nodes/c1", action="drain", reason="why").status_code == 403
    assert "Drain" not in user.read("/nodes/c1")


def test_hostile_names_stay_text(cluster, admin, visitor):
    admin.post("/accounts", name=HOSTILE, description=HOSTILE, members=["admin"])
    admin.patch("/users/admin", full_name=HOSTILE, default_account=HOSTILE)
    admin.patch("/partitions/cpu", description=HOSTILE)
    admin.post("/tokens", name=HOSTILE)
    admin.submit(f"# </pre>{HOSTILE}", name=HOSTILE, comment=HOSTILE, time_limit_s=600)
    cluster.advance(60)
    cluster.mock.upload(1, 0, f"</pre>{HOSTILE}".encode())
    admin.post("/nodes/c1/drain", reason=HOSTILE)

    user = visitor("admin")
    paths = ["/", "/jobs", "/jobs/1", "/jobs/new", "/partitions", "/nodes", "/nodes/c1", "/usage"]
    responses = [user.get(path) for path in [*paths, "/profile", "/people"]]
    responses += [
        user.get("/jobs", name=HOSTILE, user=HOSTILE, partition=HOSTILE),
        user.post("/jobs/new", script=f"</textarea>{HOSTILE}", time=HOSTILE),
        user.http.get("/nodes/" + HOSTILE),
    ]
    for response in responses:
        assert "<img" not in response.text, response.url
        assert HOSTILE in words(response), response.url


def test_no_template_needs_what_the_content_policy_forbids():
    for path in TEMPLATES.rglob("*.html"):
        inline = re.search(r"<style|\s(?:style|on\w+)=|<script(?![^>]* src=)", path.read_text())
        assert not inline, path


def test_bad_addresses_get_the_error_page(visitor):
    for path, status in {
        "/nowhere": 404,
        "/jobs/99": 404,
        "/jobs?state=runing": 422,
        "/jobs?cursor=x": 422,
        "/jobs?array_id=x": 422,
        "/nodes?state=asleep": 422,
    }.items():
        response = visitor("owner").http.get(path)
        assert response.status_code == status
        assert f"Error {status}" in words(response)


def test_the_error_page_needs_no_database(cluster, visitor, monkeypatch):
    owner = visitor("owner")

    def fail():
        raise OSError("gone")

    with monkeypatch.context() as patched:
        patched.setattr(cluster.database, "read", fail)
        assert "storage is not answering" in words(owner.http.get("/"))
        assert owner.http.get("/nowhere").status_code == 404
