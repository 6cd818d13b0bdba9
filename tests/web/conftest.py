import pytest

from tests.past import usual_past
from tests.web.serving import ANY_PORT, serving


@pytest.fixture
def client(project):
    """Of a listener without a token, over the usual past."""
    usual_past(project, ANY_PORT)
    with serving(project) as (_, client):
        yield client


@pytest.fixture(scope="module")
def browser():
    from tests.web.browser import chromium

    with chromium() as browser:
        yield browser
