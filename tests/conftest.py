import os
from pathlib import Path

import pytest

# Tests run side by side, and small products are quicker on one thread anyway.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its estimator checks


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the project."""
    folder = Path(os.environ.get("ODDWATCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("public data is absent; set ODDWATCH_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def postgres_server():
    """One server for the tests that leave it running."""
    from tests.postgres import postgres

    with postgres() as server:
        yield server


@pytest.fixture
def project(tmp_path):
    from tests.project import Project

    return Project(tmp_path)


@pytest.fixture(params=["sqlite", "postgresql"])
def any_project(request, project):
    """The test runs once on each kind of store."""
    if request.param == "postgresql":
        project.store = request.getfixturevalue("postgres_server").database()
    return project


@pytest.fixture
def receiver():
    from tests.receiver import Receiver

    with Receiver() as receiver:
        yield receiver


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program, so a test that skips there has failed. Public data may be absent."""
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("CI") and "public data" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
