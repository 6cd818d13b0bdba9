"""Writes a systemd unit, and lists what has to be done before it can start."""

import os
import pwd
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from oddwatch.cli.service_needs import STATE, Needs
from oddwatch.errors import OddwatchError

SECRETS = "/etc/oddwatch/oddwatch.env"
HOMES = Path("/home"), Path("/root"), Path("/run/user")
TEMPORARY = Path("/tmp"), Path("/var/tmp")

# Not ProtectProc, ProcSubset or PrivateNetwork: the host source would see only the service itself.
TEMPLATE = """\
[Unit]
Description=oddwatch anomaly monitor
Wants=network-online.target
After=network-online.target postgresql.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
ExecReload=/bin/kill -HUP $MAINPID
EnvironmentFile=-{secrets}
WatchdogSec=60
Restart=always
RestartSec=5
# The daemon ends its refit workers itself, and replaces one that runs out of memory.
KillMode=mixed
OOMPolicy=continue
TimeoutStopSec=90

{particulars}
UMask=0027
ProtectSystem=strict
PrivateTmp=yes
PrivateDevices=yes
NoNewPrivileges=yes
ProtectControlGroups=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictNamespaces=yes
RestrictSUIDSGID=yes
LockPersonality=yes

[Install]
WantedBy=multi-user.target
"""


@dataclass(frozen=True)
class Account:
    name: str
    uid: int | None  # None if the user does not exist; the unit then uses DynamicUser
    groups: tuple[int, ...] = ()

    @classmethod
    def choose(cls, name: str | None, needs: Needs) -> Self:
        users = pwd.getpwall()
        owner = needs.config.stat().st_uid if needs.config else 0
        name = name or next((user.pw_name for user in users if user.pw_uid == owner != 0), "oddwatch")
        if not re.fullmatch(r"[A-Za-z_][\w.@-]*", name, re.ASCII):
            raise OddwatchError(f"{name!r} is not a user's name")
        try:
            user = pwd.getpwnam(name)
        except KeyError:
            return cls(name, None)
        if user.pw_uid == 0:
            raise OddwatchError("oddwatch needs no privileges; name another --user than root")
        return cls(name, user.pw_uid, tuple(os.getgrouplist(name, user.pw_gid)))

    def may(self, access: int, path: Path) -> bool:
        """Whether the file's mode grants this access. True if the file cannot be inspected."""
        try:
            found = path.stat()
        except OSError:
            return True
        shift = 6 if found.st_uid == self.uid else 3 if found.st_gid in self.groups else 0
        return found.st_mode >> shift & access == access


def unit(needs: Needs, account: Account) -> str:
    command: list[str | Path] = [sys.executable, "-P", "-m", "oddwatch", "run"]
    if re.search(r"""[$'"\\]""", sys.executable):  # systemd allows these only in arguments
        command.insert(0, "/usr/bin/env")
    if needs.config:
        command += ["--config", needs.config]
    capability = "CAP_NET_BIND_SERVICE" if needs.low_port else ""
    lines = [
        f"User={account.name}",
        *(["DynamicUser=yes"] if account.uid is None else []),
        *([] if needs.config else [f"Environment=XDG_DATA_HOME={STATE}"]),
        *_mounts(needs, account),
        f"CapabilityBoundingSet={capability}",
        *([f"AmbientCapabilities={capability}"] if capability else []),
    ]
    words = " ".join(_quote(word).replace("$", "$$") for word in command)
    return TEMPLATE.format(command=words, secrets=SECRETS, particulars="\n".join(lines))


def preparations(needs: Needs, account: Account) -> list[str]:
    steps, name = [], account.name
    if (store := needs.store) and not _is_state(store.parent):
        files = [store, *(Path(f"{store}{end}") for end in ("-wal", "-shm", ".lock"))]
        closed = [file for file in files if not account.may(os.R_OK | os.W_OK, file)]
        if not store.parent.is_dir() or not account.may(os.W_OK | os.X_OK, store.parent) or closed:
            steps.append(
                f"{name} cannot write the store {store}. Give {name} its folder and files, or set"
                f' store = "sqlite:///{STATE}/oddwatch/oddwatch.db", a folder that systemd looks after,'
                " and print the unit again"
            )
    for path in _unreadable(needs, account):
        grant = shlex.join(["setfacl", "-m", f"u:{name}:rX", str(path)])
        steps.append(f"{name} cannot read {path}. Move what it needs from there, or allow it: {grant}")
    if steps and account.uid is None:
        steps.insert(0, f"to be given access, the user has to exist: useradd --system {name}")
    if needs.variables:
        steps.append(
            f"set {', '.join(needs.variables)} in {SECRETS}, as NAME=value lines that only root can read"
        )
    return steps


def _mounts(needs: Needs, account: Account) -> Iterator[str]:
    """The unit's file-system lines. Homes and /tmp become empty, except for the folders needed.

    This also lets the service reach an install under a home that its user may not enter.
    """
    hidden = _hidden(needs, account)
    yield f"ProtectHome={'tmpfs' if HOMES[0] in hidden else 'read-only'}"
    if store := needs.store and needs.store.parent:
        if _is_state(store):
            yield f"StateDirectory={store.relative_to(STATE)}"
        else:
            yield f"{'BindPaths' if _under(store, hidden) else 'ReadWritePaths'}={_quote(store)}"
    for folder in _outermost(path for path in [*_folders(needs), *needs.mounts] if _under(path, hidden)):
        if not (store and folder.is_relative_to(store)):
            yield f"BindReadOnlyPaths={_quote(f'-{folder}')}"


def _folders(needs: Needs) -> list[Path]:
    """The folders to mount. Mounting only a file would miss its rotation, or an editor's save."""
    return [*needs.install, *(path if os.path.isdir(path) else path.parent for path in needs.reads)]  # noqa: PTH112


def _visited(needs: Needs) -> list[Path]:
    return [*_folders(needs), *([needs.store.parent] if needs.store else [])]


def _hidden(needs: Needs, account: Account) -> tuple[Path, ...]:
    above = {parent for folder in _visited(needs) if _under(folder, HOMES) for parent in folder.parents}
    return TEMPORARY + (() if all(account.may(os.X_OK, parent) for parent in above) else HOMES)


def _unreadable(needs: Needs, account: Account) -> list[Path]:
    """The files and folders that the service needs and its user may not read or enter."""
    folders, hidden = _visited(needs), _hidden(needs, account)
    shown = _outermost(folder for folder in folders if _under(folder, hidden))
    covered = {parent for folder in shown for parent in folder.parents}
    passed = {step for folder in folders for step in (folder, *folder.parents)} - covered
    closed = {step for step in passed if not account.may(os.X_OK, step)}
    closed |= {path for path in [*needs.install, *needs.reads] if not account.may(os.R_OK, path)}
    state = [needs.store.parent] if needs.store and _is_state(needs.store.parent) else []
    return sorted(path for path in closed if not _under(path, state))


def _is_state(folder: Path) -> bool:
    """Whether this can be a StateDirectory. systemd chowns all of it, so it must be oddwatch's own."""
    return folder.is_relative_to(STATE) and bool(
        re.fullmatch(r"oddwatch[\w./-]*", str(folder.relative_to(STATE)), re.ASCII)
    )


def _under(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _outermost(folders: Iterable[Path]) -> list[Path]:
    unique = set(folders)
    return sorted(folder for folder in unique if unique.isdisjoint(folder.parents))


def _quote(word: str | Path) -> str:
    text = str(word).replace("%", "%%")
    if not text.isprintable():
        raise OddwatchError(f"a unit cannot hold the path {str(word)!r}; rename it")
    return text if re.fullmatch(r"[\w/.%-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
