"""Runs the real `fairgate` command, as a user's shell would."""

import json
import os
import pty
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.live import FAIRGATE, clean_environment

DOCS = Path(__file__).parents[2] / "docs"


@dataclass(frozen=True)
class Shell:
    folder: Path
    settings: dict

    def having(self, **settings):
        """The same shell with these variables set, or unset where they are None."""
        return replace(self, settings=self.settings | settings)

    def start(self, *args, **streams):
        environment = clean_environment(XDG_CONFIG_HOME=str(self.folder), **self.settings)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [FAIRGATE, *map(str, args)],
            cwd=self.folder,
            env={name: value for name, value in environment.items() if value is not None},
            **pipes | streams,
        )

    def run(self, *args, stdin="", status=0):
        """Its standard output and error. Bytes that are not text come as surrogates."""
        process = self.start(*args)
        out, err = (
            data.decode(errors="surrogateescape") for data in process.communicate(stdin.encode())
        )
        assert process.returncode == status, err
        assert "Traceback" not in err
        return out, err

    def out(self, *args, stdin=""):
        return self.run(*args, stdin=stdin)[0]

    def json(self, *args, stdin=""):
        return json.loads(self.out(*args, "--json", stdin=stdin))

    def fails(self, *args, stdin="", status=1):
        """The one line of a command that must fail."""
        out, err = self.run(*args, stdin=stdin, status=status)
        assert out == ""
        assert err.startswith("fairgate: ")
        assert err.count("\n") == 1, err
        return err

    def follow(self, document):
        """Runs a document's `sh` blocks as one script, of which no command may fail. Its output."""
        script = "\n".join(re.findall(r"```sh\n(.*?)```", (DOCS / document).read_text(), re.DOTALL))
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=self.settings | {"PATH": f"{Path(FAIRGATE).parent}:/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    def on_terminal(self, *args, typed=""):
        """Its status, and all that an 80-column terminal showed."""
        ours, theirs = pty.openpty()
        process = self.having(COLUMNS="80").start(*args, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        try:
            while data := os.read(ours, 65536):
                shown += data
        except OSError:  # how Linux ends a terminal's input
            pass
        os.close(ours)
        return process.wait(), shown.decode().replace("\r\n", "\n")


def rows(table):
    """A table's rows as lists of words, by their first word."""
    return {line.split()[0]: line.split()[1:] for line in table.splitlines() if line}
