"""A browser without JavaScript, for tests in process."""

import html
import re

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from app.identity import tokens
from app.pages.routes import add_routes
from app.site import setup


def words(response):
    """What a reader sees of the page's main part."""
    main = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    inline = re.sub(r"</?(?:a|b|code|span|time)\b[^>]*>", "", main or response.text)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inline)).split())


def value_of(response, name):
    return html.unescape(re.search(f'name="{name}"[^>]* value="([^"]*)"', response.text)[1])


def error_at(response, name):
    found = re.search(f'id="error-{name}"[^>]*>([^<]*)', response.text)
    assert found, f"no error beside {name}: {words(response)}"
    return html.unescape(found[1])


class Visitor:
    def __init__(self, cluster, name):
        self.http = cluster.browser()
        with cluster.database.write() as tx:
            secret = tokens.start_session(tx, setup.caller_named(tx, name))
        self.http.cookies.set("fairgate_session", secret, domain="testserver.local")
        self.csrf_token = value_of(self.get("/profile"), "csrf_token")

    def get(self, path, /, **params):
        response = self.http.get(path, params=params or None)
        assert response.status_code == 200, words(response)
        return response

    def read(self, path, /, **params):
        return words(self.get(path, **params))

    def post(self, path, /, files=None, headers=None, **fields):
        fields = {"csrf_token": self.csrf_token} | fields
        return self.http.post(path, data=fields, files=files, headers=headers)


def page_routes():
    app = FastAPI(openapi_url=None)
    add_routes(app)
    return iter_route_contexts(app.routes)
