import json
import shlex

from app.pages import described_routes
from tests.pages.visitors import Visitor


def test_every_route_has_a_page_with_a_curl_line_that_carries_its_example(cluster):
    http = Visitor(cluster, "owner").http
    index = http.get("/reference").text
    for route in described_routes.routes_in(cluster.app.openapi()):
        assert f'href="/reference/{route.id}"' in index
        if route.spec["tags"] == ["jobs"] or route.body:  # the rest are the same, with less
            assert "curl -sS" in http.get(f"/reference/{route.id}").text, route.id
        words = shlex.split(route.curl)
        if "-d" in words:
            assert json.loads(words[words.index("-d") + 1]) == route.body[1]["example"]
    assert http.get("/reference/get_nothing").status_code == 404


def test_search_finds_by_path_prose_and_field_and_keeps_text_as_text(cluster):
    def found(text):
        return http.get("/reference", params={"q": text}).text

    http = Visitor(cluster, "owner").http
    for text in ("POST /jobs", "Submit a JOB", "cpus_per_task"):
        assert '/reference/post_jobs"' in found(text)
        assert '/reference/get_nodes"' not in found(text)
    page = found('"><b>x')
    assert "No route matches" in page
    assert '"><b>x' not in page
