"""A PostgreSQL server of a test's own, which it may stop and start."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server import free_port


def _programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or next(reversed(debian), None)):
        pytest.skip("PostgreSQL's server is not installed")
    return Path(initdb).resolve().parent


class Cluster:
    def __init__(self, folder):
        self._programs, self._folder, port = _programs(), folder, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8")
        # A server that acknowledges early loses rows in a crash, unless the store overrides it.
        with (folder / "postgresql.conf").open("a") as file:
            file.write(f"port = {port}\nlisten_addresses = '127.0.0.1'\n")
            file.write("unix_socket_directories = ''\nsynchronous_commit = off\n")

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "--pgdata", self._folder, *arguments]
        done = subprocess.run(command, user=self._user, cwd="/", capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "--log", self._folder / "log")

    def stop(self, mode, check=True):
        self._run("pg_ctl", "stop", "--mode", mode, check=check)


@contextmanager
def own_cluster():
    # Not in pytest's folder, which only its own user may enter.
    with tempfile.TemporaryDirectory(prefix="estimand-postgres-") as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop("immediate", check=False)
