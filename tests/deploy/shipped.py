"""Reads the commands that the docs, the units, the Dockerfile and the compose file give."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import find, need

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def shell(script, **options):
    return run("bash", "-euo", "pipefail", "-c", script, stdin=subprocess.DEVNULL, **options)


def swap(text, changes):
    """In one pass and longest first, so that no replacement is replaced again."""
    pattern = "|".join(map(re.escape, sorted(changes, key=len, reverse=True)))
    return re.sub(pattern, lambda found: str(changes[found[0]]), text)


def blocks(page, heading):
    """The code blocks under a heading of the docs."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)


def assignments(text):
    """Of a unit or an environment file."""
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))


def dockerfile(instruction):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{instruction} (.*)$", text, re.MULTILINE)


def image_environment():
    return dict(pair.split("=", 1) for line in dockerfile("ENV") for pair in shlex.split(line))


def compose_config(env_file, environment):
    """The finished `docker compose config`, which may have failed."""
    docker = find("docker")
    if docker and subprocess.run([docker, "compose", "version"], capture_output=True).stdout:
        program = [docker, "compose"]
    else:
        program = [need("docker-compose")]
    command = [*program, "--env-file", env_file, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def compose_services(env_file, environment):
    done = compose_config(env_file, environment)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]  # it prints a compose file


def copy_checkout(target):
    """What a clone would hold, were everything committed."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target
