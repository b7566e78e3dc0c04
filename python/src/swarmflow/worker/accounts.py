"""Which of this machine's accounts listens on a loopback port. Any of them can take a free one."""

import os
from pathlib import Path

_LISTENING = "0A"


def foreign_listener(port: int) -> str | None:
    """Why the port is not to be trusted: another account than this one or root has it, or nobody does."""
    owners = set()
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state, _, _, _, account, *_ = line.split()
            if state == _LISTENING and int(local.rpartition(":")[2], 16) == port:
                owners.add(int(account))
    if others := owners - {0, os.geteuid()}:
        return f"it belongs to account {min(others)}; to trust another account, use TLS or trust_any_account"
    return None if owners else "connection refused"
