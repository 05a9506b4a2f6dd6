"""What would another rule have done, and shall we adopt it?"""

from typing import Annotated, Any, get_args

from fastapi import APIRouter, Path, Query, Request, Response

from app.formats.money import written
from app.formats.sizes import human_size
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import catalog
from app.pages import trial_form
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database, Tx
from app.platform.errors import NotFound
from app.platform.schemas import MAX_LIMIT
from app.platform.tables import MAX_ID
from app.policy import versions
from app.storage import layout
from app.trials import history, proposals, trials
from app.trials.schemas import TOPICS, Decision, NewProposal, Question, Row, Step
from app.trials.wording import PRESETS
from app.web.context import Db
from app.web.filters import choices
from app.web.tables import csv_file

router = APIRouter()

Id = Annotated[int, Path(ge=1, le=MAX_ID)]

_ROWS_SHOWN = 25


@router.get("/trials")
def show_trials(request: Request, caller: Who, db: Db, cursor: str | None = None) -> Response:
    with db.read() as tx:
        page = trials.list_trials(tx, caller, _ROWS_SHOWN, cursor)
        return _page(request, tx, "trials.html", page=page)


@router.get("/trials/new/{question}")
def show_form(
    request: Request,
    question: Question,
    caller: Who,
    db: Db,
    like: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
) -> Response:
    trials.require_member(caller)
    with db.read() as tx:
        asked = trials.get_trial(tx, caller, like).asked if like else {}
        form = trial_form.filled(question, asked, versions.in_force(tx))
        return _form(request, tx, question, form)


@router.post("/trials/new/{question}")
def start_trial(
    request: Request, question: Question, caller: Who, db: Db, form: Posted
) -> Response:
    trials.require_member(caller)
    shown = {*trial_form.names(question), *trial_form.POLICY_FIELDS} - {"policy_version"}
    with form.checking(*shown, aliases={"file": "policy"}):
        return redirect(f"/trials/{trials.ask(db, caller, trial_form.asked_in(form, question)).id}")
    with db.read() as tx:
        return _form(request, tx, question, form)


@router.get("/trials/{id}")
def show_trial(
    request: Request, id: Id, caller: Who, db: Db, option: int | None = None
) -> Response:
    return _trial(request, caller, db, id, option)


@router.post("/trials/{id}")
def propose(request: Request, id: Id, option: int, caller: Who, db: Db, form: Posted) -> Response:
    trials.require_member(caller)
    with form.checking("takes_effect_on", "note"):
        given: dict[str, Any] = form.filled("takes_effect_on", "note")
        with db.write() as tx:
            made = proposals.propose(tx, caller, NewProposal(trial=id, option=option, **given))
        return redirect(f"/proposals/{made.id}")
    return _trial(request, caller, db, id, option, form)


@router.get("/trials/{id}/export")
def export_trial(id: Id, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        result = trials.result_of(trials.get_trial(tx, caller, id))
    return csv_file(Row, [trials.rows(result)], f"trial-{id}")


@router.get("/proposals")
def show_proposals(request: Request, caller: Who, db: Db, cursor: str | None = None) -> Response:
    with db.read() as tx:
        page = proposals.list_proposals(tx, caller, _ROWS_SHOWN, cursor)
        return _page(
            request, tx, "proposals.html", page=page, awaiting=proposals.awaiting(tx, caller)
        )


@router.get("/proposals/{id}")
def show_proposal(request: Request, id: Id, caller: Who, db: Db) -> Response:
    with db.read() as tx:
        return _page(request, tx, "proposal.html", proposal=proposals.get_proposal(tx, caller, id))


@router.post("/proposals/{id}")
def decide(request: Request, id: Id, caller: Who, db: Db, form: Posted) -> Response:
    trials.require_member(caller)
    with form.checking("note"):
        how = Decision(note=form["note"].strip(), overwrite=bool(form["overwrite"]))
        step: Step = choices([form["step"].strip(", ") or "none"], get_args(Step), "step")[0]
        with db.write() as tx:
            proposals.decide(tx, caller, id, step, how)
        return redirect(f"/proposals/{id}")
    with db.read() as tx:
        return _page(
            request, tx, "proposal.html", form, proposal=proposals.get_proposal(tx, caller, id)
        )


def _page(
    request: Request, tx: Tx, template: str, form: Form | None = None, **facts: Any
) -> Response:
    shared: dict[str, Any] = {"topics": TOPICS, "written": written, "human_size": human_size}
    return render(request, tx, template, form, **shared, **facts)


def _form(request: Request, tx: Tx, question: Question, form: Form) -> Response:
    stock = [] if question == "storage" else history.stock(tx)
    foreign = {name for each in stock for name in each.partitions}
    return _page(
        request,
        tx,
        "trial_new.html",
        form,
        question=question,
        stock=stock,
        partitions=list(dict.fromkeys([*catalog.load(tx).partitions, *sorted(foreign)])),
        labs=sorted(standing.load(tx)),
        tiers=list(layout.load(tx).tiers),
        presets=list(PRESETS.items()),
        policy_fields=trial_form.POLICY_FIELDS,
    )


def _trial(
    request: Request,
    caller: Caller,
    db: Database,
    trial_id: int,
    option: int | None,
    form: Form | None = None,
) -> Response:
    with db.read() as tx:
        trial = trials.get_trial(tx, caller, trial_id)
        if result := trial.result:
            last = len(result.options) - 1
            option = result.best or min(last, 1) if option is None else option
            if not 0 <= option <= last:
                raise NotFound(f"Trial {trial_id} has no option {option}.")
        made = proposals.list_proposals(tx, caller, MAX_LIMIT, None, trial_id).items
        return _page(request, tx, "trial.html", form, trial=trial, number=option, made=made)
