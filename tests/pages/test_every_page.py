"""Opens every page in Chromium. A new page is opened too, and fails here if it needs an example."""

import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.pages.visitors import page_routes
from tests.support.live import LiveSite
from tests.support.waiting import until

pytestmark = pytest.mark.long

AXE = Path(sys.prefix, "share/axe-core/axe.min.js")
WIDE, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 700}
_DOWNLOADS = (".csv", ".toml", "/export", "/example", "/rejected", "/output")
_FRAGMENTS = {"/jobs/{reference}/tail", "/setup/reminder"}
_REDIRECTS = {"/sign-in/oidc/start", "/sign-in/oidc/callback"}
# The dark changes only colours, and a phone only the layout, so the other rules run once.
_OF_COLOUR = ["color-contrast", "link-in-text-block"]
_OF_LAYOUT = ["scrollable-region-focusable", "button-name", "link-name", "summary-name"]

_NOTE_CLICK_HANDLERS = """{
  const listen = EventTarget.prototype.addEventListener;
  window.clickable = new Set();
  EventTarget.prototype.addEventListener = function (type, ...rest) {
    if (/^(click|mouse|pointer)/.test(type) && this instanceof Element) clickable.add(this);
    return listen.call(this, type, ...rest);
  };
}"""
_UNFOLD = "which => document.querySelectorAll(which).forEach(each => each.open = true)"
# axe's time follows the number of elements, and the third row of a kind has nothing new to show.
_DROP_REPEATS = """() => {
  const kindOf = (element) => {
    const counts = new Map();
    for (const child of [...element.children]) {
      const kind = kindOf(child), count = (counts.get(kind) ?? 0) + 1;
      counts.set(kind, count);
      if (count > 2 && child.matches("tr, li, option, article, svg *")) child.remove();
    }
    const marks = [element.tagName, element.getAttribute("class"), element.getAttributeNames()];
    return `${marks} ${Boolean(element.textContent.trim())} [${[...counts.keys()]}]`;
  };
  kindOf(document.querySelector("main"));
}"""
_RUN_AXE = """async only => {
  const options = {preload: false, resultTypes: ["violations"], ...(only && {runOnly: only})};
  const {violations} = await axe.run(options);
  return violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .map(({id, nodes}) => `${id} (${nodes.length}): ${nodes[0].html.slice(0, 160)}`);
}"""
# A dialog listens for the clicks of the buttons in it, which Enter makes too.
_TRY_CONTROLS = """() => {
  const faults = [], fault = (what, at) => faults.push(`${what}: ${at.outerHTML.slice(0, 160)}`);
  const controls = "a[href], button, input, select, textarea, summary, [tabindex='0']";
  for (const each of clickable) {
    if (!each.matches(`${controls}, dialog`)) fault("only a mouse can use", each);
  }
  for (const each of document.querySelectorAll("[tabindex]")) {
    if (each.tabIndex > 0) fault("out of the tab order", each);
  }
  for (const each of document.querySelectorAll(controls)) {
    if (each.matches(":disabled") || !each.checkVisibility()) continue;
    each.focus({preventScroll: true});
    const {outlineStyle, outlineWidth} = getComputedStyle(each);
    if (document.activeElement !== each || each.tabIndex < 0) fault("Tab cannot reach", each);
    else if (outlineStyle === "none" || !parseFloat(outlineWidth)) fault("no focus ring", each);
  }
  return faults.slice(0, 3);
}"""
_SPILL_WITH_MENU = """() => {
  const menus = document.querySelectorAll(".more"), page = document.documentElement;
  menus.forEach(each => each.open = true);
  const spill = page.scrollWidth - page.clientWidth;
  menus.forEach(each => each.open = false);
  return spill;
}"""


@pytest.fixture(scope="module")
def axe():
    if not AXE.exists():
        pytest.skip("needs axe-core")
    return AXE.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def demo(axe, chromium, tmp_path_factory):
    with closing(LiveSite(tmp_path_factory.mktemp("demo"), demo=True)) as site:
        yield site


def page_paths():
    paths = {r.path_format for r in page_routes() if "GET" in r.methods}
    return {path for path in paths - _FRAGMENTS - _REDIRECTS if not path.endswith(_DOWNLOADS)}


def examples(site):
    """The addresses to open, by who looks and then by route. An admin opens any not named."""
    admin, researcher = site.admin, site.as_user("researcher")
    staged = researcher.submit("echo done | tee result.txt", partition="local", stage=True)
    held = researcher.submit(hold=True)["id"]
    history = admin.send("GET", "/imports/example").content
    made = admin.call("POST", "/imports", content=history, params={"dry_run": True})
    assert researcher.wait(staged, timeout_s=120)["state"] == "completed"
    proposal = until(lambda: admin.items("/proposals"), "the demo's proposal", 240)[0]
    invoice = next(each for each in admin.items("/invoices") if each["state"] != "draft")
    template = next(each for each in researcher.items("/templates") if each["name"] == "count")
    busy = admin.get("/jobs", state="running", partition="dgx-a100", limit=1)["items"][0]
    node, lab, job = busy["node_names"][0], "imaging-lab", staged["id"]
    tier = admin.items("/storage/tiers")[0]["name"]
    waiting = admin.get("/jobs", state="pending", limit=1)["items"][0]
    as_admin = {
        "a running job": f"/jobs/{busy['id']}",
        "a waiting job": f"/jobs/{waiting['id']}",
        "/fairshare/{account}": f"/fairshare/{lab}",
        "/fairshare/{account}/calculators": f"/fairshare/{lab}/calculators",
        "/fairshare/{account}/manage": f"/fairshare/{lab}/manage",
        "/emergencies/{id}": "/emergencies/1",
        "/imports/{id}": f"/imports/{made['id']}",
        "/invoices/preview/lines/{line}": f"/invoices/preview/lines/1?account={lab}",
        "/invoices/{reference}": f"/invoices/{invoice['reference']}",
        "/invoices/{reference}/lines/{line}": f"/invoices/{invoice['reference']}/lines/1",
        "/join/{id}": "/join/1",
        "/nodes/{name}": f"/nodes/{node}",
        "/nodes/{name}/history": f"/nodes/{node}/history",
        "/nodes/{name}/jobs": f"/nodes/{node}/jobs",
        "/people/users/{name}": "/people/users/researcher",
        "/proposals/{id}": f"/proposals/{proposal['id']}",
        "/reference/{id}": "/reference/post_jobs",
        "/reports/monthly/{month}": f"/reports/monthly/{invoice['month']}",
        "/settings/accounts/edit": f"/settings/accounts/edit?name={lab}",
        "/settings/nodes/edit": f"/settings/nodes/edit?names={node}",
        "/settings/partitions/edit": "/settings/partitions/edit?name=dgx-a100",
        "/settings/policy/{slug}": "/settings/policy/qos",
        "/storage/requests/{id}": "/storage/requests/1",
        "/storage/tiers/{name}": f"/storage/tiers/{tier}",
        "/trials/new/{question}": "/trials/new/max_time",
        "/trials/{id}": "/trials/1",
    }
    as_researcher = {
        "/": "/",
        "/files": "/files?path=~/synthetic-examples",
        "/files/{how}": "/files/view?path=~/synthetic-examples/readings.csv",
        "/jobs/{reference}": f"/jobs/{job}",
        "/jobs/{reference}/change": f"/jobs/{held}/change",
        "/jobs/{reference}/results": f"/jobs/{job}/results",
        "/jobs/{reference}/results/{how}": f"/jobs/{job}/results/view?path=result.txt",
        "/templates/{reference}": f"/templates/{template['id']}",
        "/templates/{reference}/edit": f"/templates/{template['id']}/edit",
    }
    as_pi = {path: path for path in ("/", "/storage", "/invoices", "/notifications")}
    signed_out = {"/sign-in": "/sign-in", "/sign-in/{secret}": urlsplit(site.link_for("pi")).path}
    bare = page_paths() - {*as_admin, *as_researcher, *signed_out} | {"/"}
    assert [path for path in bare if "{" in path] == [], "Give these routes an example."
    as_admin |= {path: path for path in sorted(bare)}
    return {None: signed_out, "researcher": as_researcher, "pi": as_pi, "admin": as_admin}


def faults_of(page):
    """Of a page that was opened at a phone's width."""
    page.evaluate(_UNFOLD, "details:not(.popover)")
    spill = page.evaluate(_SPILL_WITH_MENU)
    faults = [f"phone: {spill} px too wide"] if spill else []
    page.evaluate(_DROP_REPEATS)
    faults += [f"phone: {each}" for each in page.evaluate(_RUN_AXE, _OF_LAYOUT)]
    page.set_viewport_size(WIDE)
    faults += [f"light: {each}" for each in page.evaluate(_RUN_AXE)]
    page.emulate_media(color_scheme="dark")
    faults += [f"dark: {each}" for each in page.evaluate(_RUN_AXE, _OF_COLOUR)]
    page.evaluate(_UNFOLD, "details")
    page.keyboard.press("Tab")  # From here on, Chromium draws focus as it does for a keyboard.
    faults += page.evaluate(_TRY_CONTROLS)
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(PHONE)
    return faults


@pytest.mark.timeout(900)
def test_every_page_is_accessible_in_light_and_dark_by_keyboard_and_on_a_phone(
    page, demo, axe, complaints
):
    page.add_init_script(_NOTE_CLICK_HANDLERS)
    page.add_init_script(axe)  # by the debugger, so the content policy stays in force
    page.set_viewport_size(PHONE)
    faults, opened, doors = [], set(), set()
    for user, pages in examples(demo).items():
        if user:
            page.goto(demo.link_for(user))
            page.get_by_role("button", name="Sign in as").press("Enter")
            page.wait_for_url(lambda url: "/sign-in" not in url)
        for url in pages.values():
            response = page.goto(url)
            assert (url, response.status, response.request.redirected_from) == (url, 200, None)
            assert "script-src" in response.headers["content-security-policy"]
            opened.add(url)
            links = page.locator(".masthead a[href^='/'], .doors a")
            doors |= {*links.evaluate_all("all => all.map(each => each.getAttribute('href'))")}
            faults += [f"{url}: {each}" for each in faults_of(page) + complaints]
            complaints.clear()
    faults += [f"{url}: a dead link" for url in doors - opened if not page.request.get(url).ok]
    assert page.goto("/no-such-page").status == 404
    complaints.clear()  # Chromium logs the 404.
    faults += [f"the error page: {each}" for each in faults_of(page)]
    assert not faults, "\n".join(faults)
