"""Scores against those that Slurm 22.05 gave for the same trees."""

import json
from pathlib import Path

import pytest

TREES = json.loads((Path(__file__).parent / "data" / "fairshare.json").read_text())["trees"]
VARIANTS = {
    "classic": {"algorithm": "classic"},
    "classic_damp5": {"algorithm": "classic", "dampening": 5},
    "fair_tree": {"algorithm": "fair_tree"},
}


@pytest.fixture
def backend():
    return "sqlite"  # the route reads nothing of the site


def calculate(user, tree, **options):
    answer = user.post(
        "/fairshare/calculate", accounts=tree["accounts"], users=tree["users"], **options
    )
    return {
        (i["account"], i["user"] or ""): i["score"] for i in answer["items"] + answer["accounts"]
    }


def test_every_score_is_slurms(owner):
    compared = 0
    for tree in TREES:
        for variant, options in VARIANTS.items():
            if variant == "fair_tree" and tree["fair_tree_tie_quirk"]:
                continue
            ours = calculate(owner, tree, **options)
            for account, user, score in tree["scores"][variant]:
                assert ours[account, user] == pytest.approx(float(score), abs=1e-6), (
                    tree["name"],
                    variant,
                    account,
                    user,
                )
                compared += 1
    assert compared > 500


def test_fair_tree_gives_equal_labs_equal_scores_in_whatever_order_they_come(owner):
    for tree in (each for each in TREES if each["fair_tree_tie_quirk"]):
        backwards = {key: tree[key][::-1] for key in ("accounts", "users")}
        found = calculate(owner, tree, algorithm="fair_tree")
        assert found == calculate(owner, backwards, algorithm="fair_tree")
        if tree["name"] == "tied_by_ratio":
            assert len({score for (account, _), score in found.items() if account == "a"}) == 1
        if tree["name"] == "idle_labs_tied":
            assert found["l1", "daemon"] == found["l2", "sys"] == found["l3", "man"] == 1


def test_a_tree_that_makes_no_sense_is_refused_by_name_and_an_odd_one_is_scored(owner):
    def account(name, parent=None, shares=1):
        return {"account": name, "parent": parent, "shares": shares}

    for accounts, users, cause in (
        ([account("a", shares=-1)], [], "Account a has negative shares."),
        (
            [account("a")],
            [{"user": "u", "account": "a", "usage": -1}],
            "User u of account a has negative usage.",
        ),
        (
            [account("c", "a"), account("a", "b"), account("b", "a")],
            [],
            "a cycle: a under b under a.",
        ),
        ([account("a", "a")], [], "a cycle: a under a."),
        ([account("a", "x")], [], "Account a is under x, which is not a listed account."),
        ([account("a"), account("a")], [], "Account a is listed twice."),
        ([], [{"user": "u", "account": "x"}], "User u of account x is under x"),
        ([account("a", shares=1.5)], [], 'a whole number, or "parent"'),
    ):
        body = {"accounts": accounts, "users": users}
        assert cause in owner.refused(422, "POST", "/fairshare/calculate", json=body)["detail"]

    deep = [account(f"a{n}", f"a{n - 1}" if n else None) for n in range(3000)]
    tree = {"accounts": deep, "users": [{"user": "u", "account": "a2999", "usage": 5}]}
    assert calculate(owner, tree)["a2999", "u"] == 0.5
    assert calculate(owner, tree, algorithm="fair_tree")["a2999", "u"] == 1
    assert calculate(owner, {"accounts": [], "users": []}) == {}
