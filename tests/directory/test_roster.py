import pytest

from app.formats.errors import FormatError
from app.formats.roster import read_roster
from app.formats.spreadsheet import write_xlsx
from tests.pages.visitors import Visitor, error_at, value_of, words

ZOE = {"user": "1042", "full_name": "Zoë Ng", "accounts": "lab"}
ROSTER = """\
User,Full name,E-mail,Lab,Role,Office
ada,"Lovelace, Ada",ada@example.edu,LAB; other,PI,3
OWNER,The owner,,lab,,
teammate,,,lab,member,
bo,,not an address,lab,,
cy,,,labb,,
ada,Someone else,,project,,
,Nobody,,lab,,
admin,,,,researcher,
di,Smith, Di,di@example.edu,lab,,4
"""


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffUser name,Name,Lab\r\n1042,Zoë Ng,lab\r\n".encode(),
        "Spring term;;\n\nLogin;Full Name;Group\n;;\n 1042 ;Zoë\xa0Ng;lab".encode(),
        "NetID\tFirst name\tLast name\tProject\tEmail\r1042\tZoë\tNg\tlab\tN/A\r".encode("utf-16"),
        'sep=,\nname,full_name,account\n1042,"Zoë\nNg",lab\n'.encode(),
        write_xlsx({"Notes": (["Read me"], []), "People": (list(ZOE), [ZOE | {"user": 1042.0}])}),
    ],
    ids=["excel", "semicolons", "utf-16", "line break", "xlsx"],
)
def test_a_roster_reads_alike_however_it_was_saved(data):
    assert [cells for _, cells in read_roster(data).rows] == [ZOE]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"ada,lab\n", "no row of headings"),
        (b"user,lab\n", "nobody under them"),
        (b"user,login\nada,bo\n", "user and login mean the same"),
        (b"user\nZo\xeb\n", "Line 2.*UTF-8"),
        (b"user\n" + b"a\n" * 20_001, "over 20,000"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_roster_is_refused_with_the_cause(data, cause):
    with pytest.raises(FormatError, match=cause):
        read_roster(data)


def test_a_dry_run_shows_what_an_import_then_does_once(admin):
    shown = admin.call("POST", "/roster?dry_run=true", content=ROSTER)
    admin.refused(404, "GET", "/users/ada")
    assert (shown["imported"], shown["unchanged"]) == (2, 1)
    assert shown["changes"][1]["changes"] == ["full name The owner"]
    assert shown["notes"] == ["These columns were not read: Office."]
    causes = (
        "one @",
        "Did you mean lab?",
        "Line 2 gives",
        "no user name",
        "own role",
        "more cells",
    )
    for line, (rejected, cause) in enumerate(zip(shown["rejected"], causes, strict=True), 5):
        assert (rejected["line"], cause in rejected["cause"]) == (line, True), rejected

    assert admin.call("POST", "/roster", content=ROSTER) == shown | {"dry_run": False}
    ada = admin.get("/users/ada")
    assert (ada["full_name"], ada["pi_of"]) == ("Lovelace, Ada", ["lab", "other"])
    again = admin.call("POST", "/roster", content=ROSTER)
    assert (again["imported"], again["unchanged"], len(again["rejected"])) == (0, 3, 6)


def test_the_page_imports_the_file_that_it_previewed(cluster, admin):
    page = Visitor(cluster, "admin")
    assert error_at(page.post("/people/roster"), "file") == "Choose a file."
    shown = page.post("/people/roster", files={"file": ("people.csv", ROSTER)})
    assert "2 lines would be imported, 1 unchanged and 6 rejected" in words(shown)
    page.post("/people/roster", kept=value_of(shown, "kept"), action="import")
    assert admin.get("/users/ada")["accounts"] == ["lab", "other"]


def test_a_roster_sets_roles_and_default_labs_and_demotes_no_pi(admin):
    text = "user,default lab,role,unix name\nada,other,Committee,u1\npi,lab,,u2\nada,other,pi,\n"
    assert admin.call("POST", "/roster", content=text)["imported"] == 3
    wanted = {
        "ada": ("committee", "other", "u1", ["other"]),
        "pi": ("researcher", "lab", "u2", ["lab"]),
    }
    for name, values in wanted.items():
        user = admin.get(f"/users/{name}")
        assert (user["role"], user["default_account"], user["unix_name"], user["pi_of"]) == values
