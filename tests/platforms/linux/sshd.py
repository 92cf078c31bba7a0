"""A real sshd on 127.0.0.1, with keys and settings of its own."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess

from tests.waiting import wait_for


@contextlib.contextmanager
def serving(folder):
    """Yields the login, the port, and a value for DOIT_EDGE_SSH that logs in."""
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        "KexAlgorithms": "curve25519-sha256",
        # A login that talks, as a board's often does; and a home whose start-up files are not the developer's.
        # A test may put a mock of a program in that home's bin/.
        "ForceCommand": """printf Welcome; cd; PATH=$HOME/bin:$PATH; eval "$SSH_ORIGINAL_COMMAND" """,
        "SetEnv": f"HOME={folder}",
    }
    (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # Debian's sshd needs it, and only its service makes it.
    program, log = shutil.which("sshd") or "/usr/sbin/sshd", folder / "log"
    with subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            wait_for(lambda: server.poll() is not None or (log.exists() and "listening" in log.read_text()))
            assert server.poll() is None, log.read_text()
            own = {"IdentitiesOnly": "yes", "IdentityAgent": "none", "UserKnownHostsFile": folder / "known"}
            client = ["ssh", "-F", "/dev/null", "-i", folder / "user", *(f"-o{key}={own[key]}" for key in own)]
            yield f"{getpass.getuser()}@127.0.0.1", port, shlex.join(map(str, client))
        finally:
            server.terminate()
