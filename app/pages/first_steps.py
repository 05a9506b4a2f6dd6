"""What is left to do before this site runs its first job?"""

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.directory.schemas import is_loopback
from app.formats import hostlist
from app.identity import users
from app.identity.caller import Caller
from app.identity.schemas import UserChange
from app.inventory import catalog, nodes, partitions
from app.inventory.schemas import PartitionSpec
from app.jobs import views
from app.jobs.judging import Submit
from app.jobs.schemas import JobRequest
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database, Tx
from app.platform.errors import Invalid
from app.scheduling import enrolment, occupancy
from app.scheduling.enrolment import EnrolledAgent, Enrolment
from app.site.document import FILE_KEYS, NodeEntry
from app.status import first_steps
from app.web import slurm
from app.web.context import Ctx, Db, base_url

router = APIRouter(prefix="/setup")

_NODE_FIELDS = ("names", "cpus", "memory", "gpus", "gpu_type", "os")
_SCRIPTS = {
    "linux": '#!/bin/sh\necho "Hello from $(hostname), as $(id -un)."\n',
    "windows": "@echo off\necho Hello from %COMPUTERNAME%.\n",
}


@router.get("")
def show_steps(request: Request, caller: Who, db: Db) -> Response:
    return _page(request, caller, db, Form({"name": "main"}))


@router.get("/reminder")
def show_reminder(request: Request, caller: Who, db: Db) -> Response:
    """A piece of the home page, or nothing once the site is set up."""
    with db.read() as tx:
        steps = first_steps.progress(tx, caller)
        if steps.finished or catalog.load(tx).demo:
            return Response(status_code=204)
        return render(request, tx, "setup_reminder.html", steps=steps)


@router.post("")
def take_step(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    """An enrolment answers with the page, since a redirect would put its token in an address."""
    caller.require_admin("set the site up")
    with form.checking(*_NODE_FIELDS, "name", "unix_name", aliases=FILE_KEYS):
        with db.write() as tx:
            issued = _take(tx, caller, form)
        return _page(request, caller, db, Form(), issued) if issued else redirect("/setup")
    return _page(request, caller, db, form)


@router.post("/job")
async def run_first_job(request: Request, caller: Who, context: Ctx, form: Posted) -> Response:
    caller.require_admin("set the site up")
    with form.checking():
        asked = await to_thread.run_sync(_greeting, context.database, caller)
        await slurm.submit(context, Submit(caller, asked))
        return redirect("/setup")
    return await to_thread.run_sync(_page, request, caller, context.database, form)


def _take(tx: Tx, caller: Caller, form: Form) -> EnrolledAgent | None:
    node = first_steps.progress(tx, caller).node
    match form["step"]:
        case "node":
            entry = NodeEntry.model_validate(form.filled(*_NODE_FIELDS))
            nodes.create_nodes(tx, caller, hostlist.expand(entry.names), entry.spec())
        case "partition" if node:
            name, known = form["name"].strip(), catalog.load(tx).partitions
            if name in known:
                partitions.add_nodes(tx, caller, name, [node])
            else:
                spec = PartitionSpec(name=name, nodes=node, default=not known)
                partitions.create_partition(tx, caller, spec)
        case "unix_name":
            users.change_user(
                tx, caller, caller.name, UserChange(unix_name=form["unix_name"].strip())
            )
        case "agent" if node:
            return enrolment.enrol(tx, caller, Enrolment(nodes=node))
        case _:
            raise Invalid("That step cannot be taken now. Go on with the one below.")
    return None


def _greeting(db: Database, caller: Caller) -> JobRequest:
    with db.read() as tx:
        steps = first_steps.progress(tx, caller)
        if not (steps.node and steps.partition):
            raise Invalid("A job needs a node and a partition. Go on with the step below.")
        os = nodes.require(tx, steps.node).os
    asked = {"name": "first-job", "partition": steps.partition, "os": os, "time_limit_s": 60}
    return JobRequest.model_validate({"script": _SCRIPTS[os], **asked})


def _page(
    request: Request, caller: Caller, db: Database, form: Form, issued: EnrolledAgent | None = None
) -> Response:
    url = base_url(request).rstrip("/")
    with db.read() as tx:
        steps = first_steps.progress(tx, caller)
        return render(
            request,
            tx,
            "setup.html",
            form,
            steps=steps,
            node=steps.node and occupancy.get_node(tx, steps.node),
            job=steps.job_id and views.get_job(tx, caller, str(steps.job_id)),
            issued=issued,
            url=url,
            only_here=is_loopback(url),
        )
