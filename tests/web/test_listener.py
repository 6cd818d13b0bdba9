import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from oddwatch.errors import OddwatchError
from oddwatch.web.listener import listening
from tests.servers import wait_for
from tests.web.serving import ANY_PORT, serving

PUSHED = '[monitors.pump]\nsource = { type = "http" }'


@pytest.mark.parametrize(("path", "status"), [("", 200), ("/", 200), ("/api/v2/write", 204)])
def test_pushed_rows_reach_their_monitor_once_it_runs(project, path, status):
    project.configure(PUSHED, ANY_PORT)
    body = "".join(f"pump flow={n} {1_700_000_000 + n}000000000\n" for n in range(3_000))  # past 64 KiB
    with serving(project) as (daemon, client), ThreadPoolExecutor(1) as thread:
        early = client.post(f"/push/pump{path}", content=body)
        assert (early.status_code, early.headers["retry-after"]) == (503, "5")
        project.tick(daemon)
        answer = thread.submit(client.post, f"/push/pump{path}", content=body)
        wait_for(lambda: daemon.monitors["pump"].poll() or answer.done())
        assert answer.result().status_code == status
        project.tick(daemon, 10)
        assert project.count("rows") >= 2_999


def test_a_push_to_an_unknown_monitor_names_the_likely_one(project):
    project.configure(PUSHED, ANY_PORT)
    with serving(project) as (_, client):
        answer = client.post("/push/pumps", json={"flow": 1})
    assert (answer.status_code, 'did you mean "pump"' in answer.json()["error"]) == (404, True)


@pytest.mark.parametrize(
    ("default", "source", "moves"), [(True, "host", True), (True, "http", False), (False, "host", False)]
)
def test_a_taken_port_is_left_only_if_nobody_relies_on_it(project, default, source, moves):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        project.configure(f'[monitors.a]\nsource = {{ type = "{source}" }}', address)
        with project.daemon() as daemon:
            if default:  # as if this test's port were the default
                daemon.config.settings.model_fields_set.remove("listen")
            if moves:
                with listening(daemon) as url:
                    assert url != f"http://{address}"
            else:
                with pytest.raises(OddwatchError, match=f"cannot listen on {address}"), listening(daemon):
                    pass
