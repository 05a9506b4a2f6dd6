"""A staged job waits for its files. The stand-in server has none to give."""

from tests.agent.node import eventually
from workers.agent.supervised import records


def test_a_job_that_waits_for_its_inputs_can_be_stopped_and_never_starts(server, node):
    node.start()
    attempt_id = server.submit("echo ran", staged=True)
    eventually((node.files_of(attempt_id) / records.STAGING).exists)
    server.amend(attempt_id, stop=True)
    end = server.end_of(attempt_id)
    assert (end.outcome, end.elapsed_s, server.output_at_end[attempt_id]) == ("stopped", None, b"")
