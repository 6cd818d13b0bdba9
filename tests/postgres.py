"""A throwaway PostgreSQL on loopback."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import free_port, program, running


class Postgres:
    password = "s3cret-of-the-tests"

    def __init__(self, programs, folder):
        self.port = free_port()
        self._programs, self._folder = programs, folder
        self._numbers = itertools.count()
        self._user = {}
        self.running = False
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, nobody.pw_uid, nobody.pw_gid)
        self._run(
            "initdb", "--pgdata=data", "--username=oddwatch", "--pwfile=password", "--auth=scram-sha-256",
            "--encoding=UTF8", "--no-locale", "--no-sync",
        )  # fmt: skip

    def start(self):
        """Returns once connections are accepted, on the same port each time."""
        settings = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=log", "-o", settings)
        self.running = True

    def stop(self, mode="fast"):
        """Cuts off every client. The mode "immediate" is as good as a crash."""
        self._run("pg_ctl", "stop", "--wait", "--pgdata=data", f"--mode={mode}")
        self.running = False

    def database(self):
        """The SQLAlchemy URL of a new, empty database."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        server = f"oddwatch:{self.password}@127.0.0.1:{self.port}"
        with psycopg.connect(f"postgresql://{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://{server}/{name}"

    @contextmanager
    def pooled(self, url):
        """The database's URL behind a PgBouncer that gives each transaction any of three sessions."""
        pgbouncer = program("pgbouncer", os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        port = free_port()
        (self._folder / "users").write_text(f'"oddwatch" "{self.password}"\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (self._folder / name).chmod(0o644)
        options = {"cwd": self._folder, "stderr": subprocess.DEVNULL, **self._user}
        with running([pgbouncer, "pgbouncer.ini"], port, **options) as process:
            try:
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()  # from 1.23 on, SIGTERM waits for clients to leave

    def _run(self, name, *arguments):
        done = subprocess.run(
            [self._programs / name, *arguments],
            cwd=self._folder,
            capture_output=True,
            text=True,
            **self._user,
        )
        log = self._folder / "log"
        assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")


@contextmanager
def postgres():
    """A running `Postgres`, removed with its data when the block ends."""
    pytest.importorskip("psycopg")
    # Debian keeps the server's programs off the PATH.
    folders = [
        *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True),
        *os.get_exec_path(),
    ]
    programs = Path(program("initdb", os.pathsep.join(folders))).resolve().parent
    # Not under pytest's own folder, which other users cannot enter. Each database is hundreds of files,
    # so memory is much quicker where there is room.
    memory = Path("/dev/shm")
    parent = memory if memory.is_dir() and shutil.disk_usage(memory).free > 2**32 else None
    with tempfile.TemporaryDirectory(prefix="oddwatch-postgres-", dir=parent) as folder:
        server = Postgres(programs, Path(folder))
        server.start()
        try:
            yield server
        finally:
            if server.running:
                server.stop("immediate")
