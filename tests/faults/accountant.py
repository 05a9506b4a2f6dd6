"""Runs the accounting task, and kills it before its first statement, then its second, and so on.

After each death it prints a line and waits for one. Usage: accountant.py DATABASE_URL NOW
"""

import os
import signal
import sys
from datetime import datetime
from itertools import count

from sqlalchemy import event

from app.accounting import task
from app.platform.database import Database
from app.platform.wakeups import DirectWaker


def run(dying_at):
    database = Database(sys.argv[1], DirectWaker(), lambda: datetime.fromisoformat(sys.argv[2]))
    steps = count(1)

    def step(*_):
        if next(steps) == dying_at:
            os.kill(os.getpid(), signal.SIGKILL)

    for name in ("before_cursor_execute", "commit"):
        event.listen(database.engine, name, step)
    task.charge(database)
    task.score(database)


for number in count(1):
    if os.fork() == 0:
        run(number)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    print(status, flush=True)
    if status != -signal.SIGKILL or not sys.stdin.readline():
        break
