from tests.pages.visitors import Visitor, error_at


def test_a_newcomer_asks_and_the_pi_above_lets_them_in(cluster, admin):
    admin.post("/users", name="newcomer")
    newcomer, pi = Visitor(cluster, "newcomer"), Visitor(cluster, "pi")
    assert "no lab yet" in newcomer.read("/join")
    newcomer.post("/join", account="project", note="<b>A new student</b>")
    again = newcomer.post("/join", account="project", note="Please")
    assert "asked project already" in error_at(again, "account")
    assert ">Please</textarea>" in again.text

    names = ("pi", "admin", "committee", "student", "newcomer")
    assert [len(cluster.as_user(name).items("/inbox")) for name in names] == [1, 1, 0, 0, 0]
    assert "newcomer asks to join project" in pi.read("/inbox")
    assert "<b>A new student</b>" in pi.read("/join/1")
    pi.post("/join/1/approve", answer="Welcome")
    assert "Welcome Approved" in newcomer.read("/join")
    assert cluster.as_user("newcomer").submit()["account"] == "project"
    assert admin.items("/inbox") == []
    assert (
        "approved already, by pi"
        in admin.refused(409, "POST", "/join-requests/1/decline")["detail"]
    )


def test_a_declined_or_withdrawn_request_gives_nothing_and_may_be_made_again(cluster, admin):
    outsider = cluster.as_user("outsider")
    for number, who, step in ((1, cluster.as_user("pi"), "decline"), (2, outsider, "withdraw")):
        outsider.post("/join-requests", account="lab")
        who.post(f"/join-requests/{number}/{step}")
    assert [each["state"] for each in outsider.items("/join-requests")] == ["withdrawn", "declined"]
    assert cluster.as_user("owner").items("/join-requests") == []

    outsider.post("/join-requests", account="project")
    admin.patch("/accounts/project", closed=True)
    admin.refused(409, "POST", "/join-requests/3/approve")
    outsider.refused(409, "POST", "/join-requests", json={"account": "other"})
    assert outsider.get("/me")["accounts"] == ["other"]
