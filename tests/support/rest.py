"""One user's calls to the REST API, for tests in process and against a real server alike."""

from tests.support.waiting import until

ENDED = {"completed", "failed", "cancelled", "timeout", "out_of_memory", "node_failed"}


class Rest:
    def __init__(self, http, token):
        self.http = http
        self.token = token

    def send(self, method, path, *, headers=None, **options):
        """The raw response."""
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return self.http.request(method, f"/api/v1{path}", headers=headers, **options)

    def call(self, method, path, **options):
        """The body of a response that must be a success."""
        response = self.send(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return (
            response.json() if "json" in response.headers.get("content-type", "") else response.text
        )

    def refused(self, status, method, path, **options):
        """The problem document of a response that must have this status."""
        response = self.send(method, path, **options)
        assert response.status_code == status, response.text
        assert response.headers["content-type"] == "application/problem+json"
        return response.json()

    def get(self, path, /, **params):
        return self.call("GET", path, params=params)

    def post(self, path, /, **body):
        return self.call("POST", path, json=body)

    def patch(self, path, **body):
        return self.call("PATCH", path, json=body)

    def items(self, path, /, **params):
        """Every page of a list."""
        page = self.get(path, **{"limit": 1000, **params})
        return page["items"] + (
            self.items(path, **params | {"cursor": page["next"]}) if page["next"] else []
        )

    def submit(self, script="true", **fields):
        return self.post("/jobs", script=script, **fields)

    def job(self, job):
        """A job afresh, by its id, its label or an earlier view of it."""
        return self.get(f"/jobs/{job['id'] if isinstance(job, dict) else job}")

    def output(self, job):
        return self.get(f"/jobs/{job['id']}/output")

    def wait(self, job, *states, timeout_s=30):
        """The job, once it is in one of these states or has ended."""

        def arrived():
            now = self.job(job)
            return now if now["state"] in ENDED | set(states) else None

        return until(arrived, f"job {job['id']} to reach {states or 'its end'}", timeout_s)
