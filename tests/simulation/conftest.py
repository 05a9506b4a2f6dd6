from contextlib import closing
from itertools import count

import pytest

pytest.register_assert_rewrite("tests.simulation.promises")

from tests.simulation.world import World  # noqa: E402
from tests.support.databases import empty_database  # noqa: E402

_LAST_EVENTS = 60


@pytest.fixture
def simulate(request, tmp_path):
    """Runs one seed, and returns its world. A failure names the seed and tells its story."""
    numbers = count()

    def run(seed, backend="sqlite", **options):
        folder = tmp_path / f"run{next(numbers)}"
        folder.mkdir()
        with (
            empty_database(request, backend, folder) as url,
            closing(World(seed, url, folder)) as world,
        ):
            try:
                world.run(**options)
            except Exception as error:
                (folder / "story.txt").write_text("\n".join(world.timeline.story))
                error.add_note("\n".join(world.timeline.story[-_LAST_EVENTS:]))
                error.add_note(f"The whole story is in {folder / 'story.txt'}")
                error.add_note(f"To repeat it: SIMULATION_SEEDS={seed} pytest tests/simulation")
                raise
        return world

    return run
