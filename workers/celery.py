"""The Celery application."""

from celery import Celery

app = Celery("fairgate", include=["workers.tasks"])
app.conf.update(
    task_routes={
        "fairgate.schedule": {"queue": "schedule"},
        "fairgate.*": {"queue": "io"},
    },
    task_default_queue="io",
    # A task only says "look now". What it finds and does is in the database.
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
)
