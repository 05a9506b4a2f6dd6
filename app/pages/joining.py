"""Which lab can I join, and shall this person join mine?"""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response

from app.directory import joining
from app.directory.schemas import JoinAnswer, JoinState, NewJoinRequest
from app.identity import accounts, standing
from app.identity.caller import Caller
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.platform.tables import MAX_ID
from app.web.context import Db

router = APIRouter(prefix="/join")

Id = Annotated[int, Path(ge=1, le=MAX_ID)]
Step = Literal["approve", "decline", "withdraw"]

_ROWS_SHOWN = 25
_STATES: dict[Step, JoinState] = {
    "approve": "approved",
    "decline": "declined",
    "withdraw": "withdrawn",
}


@router.get("")
def show_join(request: Request, caller: Who, db: Db) -> Response:
    return _own(request, caller, db, Form({"account": request.query_params.get("account", "")}))


@router.post("")
def ask(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking("account", "note"), db.write() as tx:
        joining.ask(tx, caller, NewJoinRequest.model_validate(form.filled("account", "note")))
        return redirect("/join")
    return _own(request, caller, db, form)


@router.get("/{id}")
def show_request(id: Id, request: Request, caller: Who, db: Db) -> Response:
    return _one(id, request, caller, db, Form())


@router.post("/{id}/{step}")
def answer(id: Id, step: Step, request: Request, caller: Who, db: Db, form: Posted) -> Response:
    with form.checking("answer"), db.write() as tx:
        said = JoinAnswer(answer=" ".join(form["answer"].split())).answer
        joining.decide(tx, caller, id, _STATES[step], said)
        return redirect("/join" if step == "withdraw" else f"/join/{id}")
    return _one(id, request, caller, db, form)


def _own(request: Request, caller: Caller, db: Database, form: Form) -> Response:
    with db.read() as tx:
        mine, standings = standing.accounts_of(tx, caller.id), standing.load(tx)
        others = [each for each in accounts.list_accounts(tx) if each.name not in mine]
        cursor = request.query_params.get("cursor")
        waiting = joining.list_requests(tx, caller, joining.MAX_WAITING, state="waiting", mine=True)
        return render(
            request,
            tx,
            "join.html",
            form,
            mine=list(mine),
            labs=[
                (lab.name, lab.name + (f" (PI: {', '.join(lab.pis[:3])})" if lab.pis else ""))
                for lab in others
                if not standings[lab.name].closed
            ],
            waiting=[each.account for each in waiting.items],
            page=joining.list_requests(tx, caller, _ROWS_SHOWN, cursor, mine=True),
        )


def _one(request_id: int, request: Request, caller: Caller, db: Database, form: Form) -> Response:
    with db.read() as tx:
        asked = joining.get(tx, caller, request_id)
        may_answer = joining.may_answer(tx, caller, asked.account)
        return render(request, tx, "join_request.html", form, asked=asked, may_answer=may_answer)
