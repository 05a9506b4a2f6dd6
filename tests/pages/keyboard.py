"""Someone at a browser who has no mouse."""

from playwright.sync_api import expect

_MOST_TRIES = 30
# A guess, which saves a look after every key: a date, for one, takes several Tabs.
_TABS_TO = """control => {
  const [here, AFTER] = [document.activeElement, Node.DOCUMENT_POSITION_FOLLOWING];
  const stops = [...document.querySelectorAll("a, button, input, select, textarea, summary")]
    .filter((each) => each.checkVisibility());
  const place = (of) => stops.filter((each) => each.compareDocumentPosition(of) & AFTER).length;
  const onwards = here.compareDocumentPosition(control) & AFTER;
  return here === control ? 0 : place(control) - place(here) || (onwards ? 1 : -1);
}"""


class Keyboard:
    """Reaches each control with Tab alone, so one that is out of the tab order fails the test."""

    def __init__(self, page, site):
        self.page, self._site = page, site

    def become(self, user):
        self.page.context.clear_cookies()
        self.page.goto(self._site.link_for(user))
        self.submit(f"Sign in as {user}")

    def reach(self, control):
        element = control.element_handle()
        for _ in range(_MOST_TRIES):
            if not (tabs := element.evaluate(_TABS_TO)):
                return
            for _ in range(abs(tabs)):
                self.page.keyboard.press("Tab" if tabs > 0 else "Shift+Tab")
        raise AssertionError(f"Tab does not reach {control}")

    def press(self, control, key="Enter"):
        self.reach(control)
        self.page.keyboard.press(key)

    def follow(self, name, within="main"):
        self._leave_by(self._named("link", name, within))

    def submit(self, name, within="main"):
        self._leave_by(self._named("button", name, within))

    def download(self, name, within="main"):
        """The file's path."""
        with self.page.expect_download() as download:
            self.press(self._named("link", name, within))
        return download.value.path()

    def field(self, label):
        return self.page.locator("main").get_by_label(label, exact=True)

    def type(self, label, text):
        """Over what the field held."""
        self.press(self.field(label), "Control+A")
        self.page.keyboard.insert_text(text)

    def choose(self, label, option):
        self.reach(self.field(label))
        self.page.keyboard.type(option)
        expect(self.field(label).locator(":checked")).to_contain_text(option)

    def _named(self, role, name, within):
        return self.page.locator(within).get_by_role(role, name=name).first

    def _leave_by(self, control):
        self.reach(control)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")
