from tests.pages.conftest import visitor  # noqa: F401
