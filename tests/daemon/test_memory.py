import platform
import re

import pytest

from tests.project import metrics

PLUGIN = """
import ctypes
from oddwatch import plugins

class Heaps(plugins.Source):
    def read(self, cursor):
        ctypes.CDLL(None).malloc_stats()
        return plugins.Batch([])

@plugins.hookimpl
def register_sources(register):
    register("heaps", Heaps)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc lists its heaps")
def test_the_daemons_threads_share_one_heap(project, monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    project.plugin("heaps.py", PLUGIN)
    project.append(metrics(100))
    project.watch_file('[monitors.heaps]\nsource.type = "heaps"')
    assert set(re.findall(r"Arena (\d+):", project.run("run", "--once").stderr)) == {"0"}
