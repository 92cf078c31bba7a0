"""A site is a folder of bundles, on this machine or on a board over ssh. firmware/linux/install.sh manages it."""

import os
import re
import shlex
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from build_rules.base.errors import EdgeError, fix_for
from build_rules.engine.files import sha256
from build_rules.platforms import catalog
from build_rules.platforms.devices.link import Say
from build_rules.platforms.devices.ports import VIRTUAL
from build_rules.platforms.linux import manifest as bundles
from build_rules.platforms.linux.check import require_versions
from build_rules.platforms.linux.elf import number, read_elf
from build_rules.platforms.linux.manifest import Manifest, Member
from build_rules.project.firmware import SHIPPED
from build_rules.tools import process

_FORMS = "give --port user@host:folder, or a folder of this machine"
_HOST = r"(?P<user>\w[^@/:\s]*@)?(?:\[(?P<address>[\w:.%]+)\]|(?P<host>\w[\w.-]*))"
_URL = re.compile(rf"ssh://{_HOST}(?::(?P<port>\d+))?(?P<folder>/.*)?")
_SCP = re.compile(rf"{_HOST}:(?P<port>)(?P<folder>(?!//).*)")
_SERIAL = re.compile(r"/dev/(?!shm/).*|COM\d+", re.IGNORECASE)
_DRIVE = re.compile(r"[A-Za-z]:[\\/].*")
# A task connects several times, so ssh must not prompt. It gives up on a silent board after a minute.
_SSH_OPTIONS = ("-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=20")
_ADVICE = {
    r"Host key verification failed": "log in once with `ssh {login}`, and check the board's key",
    r"Permission denied \(": "let ssh log in without a password: `ssh-copy-id {login}`",
    r"Could not resolve|Connection (refused|timed out|closed)|No route": "check the address, and that sshd runs",
    r"No space left": "free some space there",
    r"Permission denied|Read-only|Not a directory|File exists": "name a folder that can be written to",
    r"ln: ": "name a folder on a file system that has symbolic links; FAT has none",
    r"in the way": "move it, or name another folder",
}


@dataclass(frozen=True)
class Site:
    folder: str
    login: str = ""  # Empty for this machine.
    ssh_port: str = ""
    virtual: bool = False  # True for the folder of `--port virtual`.

    def __str__(self) -> str:
        return f"{self.login}:{self.folder}" if self.login else self.folder

    def command(self, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        """Return the local command that runs `words` at the site."""
        if not self.login:
            return list(words)
        ssh = shlex.split(os.environ.get("DOIT_EDGE_SSH", ""), posix=os.name != "nt") or [str(catalog.SSH.path())]
        port = ["-p", self.ssh_port] if self.ssh_port else []
        return [*ssh, *_SSH_OPTIONS, *port, "-tt" if terminal else "-T", "--", self.login, shlex.join(words)]

    def path_of(self, manifest: Manifest) -> str:
        return f"{self.folder}/builds/{manifest.build_id}"

    def receive(self, bundle: Path, manifest: Manifest, say: Say) -> None:
        """Add a bundle to the site, completely or not at all. Only the files that the site lacks are sent."""
        if self.login:
            self._require_compatible(bundle, manifest)
        members = {member.path: member for member in (*manifest.files, _manifest_member(bundle))}
        sums = "".join(f"{member.sha256}  {path}\n" for path, member in members.items()).encode()
        answers = self._run_script("offer", manifest, lambda stream: stream.write(sums))
        if "whole" in answers:
            say(f"{self} has build {manifest.build_id} already")
            return
        wanted = [members[answer.removeprefix("send ")] for answer in answers if answer.startswith("send ")]
        for member in wanted:
            if sha256(bundle / member.path) != member.sha256:
                where = (bundle / member.path).as_posix()
                raise EdgeError(f"this is not the file that {bundles.FILE} lists", where=where, fix="build it again")
        size = sum(member.size for member in wanted)
        say(f"copying build {manifest.build_id} to {self}: {len(wanted)} of {len(members)} files, {size:,} bytes")
        self._run_script("receive", manifest, lambda stream: _write_tar(bundle, wanted, stream))

    def switch(self, manifest: Manifest) -> None:
        """Point the link `current` to a bundle that the site has received."""
        self._run_script("switch", manifest)

    def advice(self, lines: Sequence[str]) -> str:
        fix = fix_for("\n".join(lines), _ADVICE)
        return fix.format(login=f"-p {self.ssh_port} {self.login}" if self.ssh_port else self.login)

    def _require_compatible(self, bundle: Path, manifest: Manifest) -> None:
        """Refuse a board that cannot load the bundle. If it reports no version, the self-test decides."""
        facts = [answer.partition(" ")[::2] for answer in self._run_script("describe", manifest)]
        if (machine := dict(facts)["machine"]) != manifest.platform.arch:
            what = f"this machine is {machine}, and the bundle is for {manifest.platform.arch}"
            raise EdgeError(what, where=str(self), fix="check the address, and the target's `board`")
        versions = dict(sorted((fact for fact in facts if fact[0] != "machine"), key=lambda fact: number(fact[1])))
        binaries = [file.path for file in manifest.files if file.path.startswith(("bin/", "lib/"))]
        require_versions({path: read_elf(bundle / path) for path in binaries}, versions, str(self))

    def _run_script(
        self, verb: str, manifest: Manifest, write: Callable[[IO[bytes]], object] | None = None
    ) -> list[str]:
        script = (SHIPPED / "linux" / "install.sh").read_text(encoding="utf-8")
        command = self.command(["sh", "-c", script, "edge", verb, self.folder, manifest.build_id])
        with tempfile.TemporaryFile() as log:
            with process.start(command, stdin=process.PIPE, stdout=log) as shell:
                assert shell.stdin
                with suppress(BrokenPipeError), shell.stdin:  # If the script has exited, its output says why.
                    if write:
                        write(shell.stdin)
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
        answers = [line.removeprefix("edge: ") for line in lines if line.startswith("edge: ")]
        if shell.returncode != 0 or (verb in ("describe", "offer") and not answers):
            details = [line for line in lines if line and not line.startswith("edge: ")][-6:]
            what = (
                "cannot switch to the new build" if verb == "switch" else "cannot copy the bundle; nothing was replaced"
            )
            raise EdgeError(what, where=str(self), details=details, fix=self.advice(details))
        return answers


def find_site(port: str | None, virtual: Path) -> Site:
    """Parse `--port` or DOIT_EDGE_PORT. A local folder is relative to the folder in which the user ran doit."""
    import doit

    if not (text := port or os.environ.get("DOIT_EDGE_PORT")):
        raise EdgeError("a Linux board cannot be detected", fix=f"{_FORMS}; or set DOIT_EDGE_PORT")
    if text == VIRTUAL:
        return Site(os.path.abspath(virtual), virtual=True)
    if _SERIAL.fullmatch(text):
        raise EdgeError(f"{text} is a serial port, and this board runs Linux", fix=_FORMS)
    if not _DRIVE.fullmatch(text) and (remote := _URL.fullmatch(text) or _SCP.fullmatch(text)):
        if not (folder := re.sub(r"^/?~(/|$)", "", remote["folder"] or "").rstrip("/")):
            raise EdgeError(f'"{text}" names no folder of its own on the board', fix=_FORMS)
        login = (remote["user"] or "") + (remote["host"] or remote["address"])
        # ssh starts in the home folder. With "./", the name is not read as an option or searched for on a path.
        return Site(folder if folder.startswith("/") else f"./{folder}", login, remote["port"] or "")
    if "://" in text or re.fullmatch(r"[^/\\]+@[^/\\]+|\d+(\.\d+){3}", text):
        raise EdgeError(f'cannot read the port "{text}"', fix=_FORMS)
    return Site(os.path.abspath(os.path.join(doit.get_initial_workdir() or "", os.path.expanduser(text))))


def _manifest_member(bundle: Path) -> Member:
    file = bundle / bundles.FILE
    return Member(bundles.FILE, file.stat().st_size, sha256(file), executable=False)


def _write_tar(bundle: Path, members: Sequence[Member], stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for member in members:
            entry = tarfile.TarInfo(member.path)
            entry.size, entry.mode = member.size, 0o755 if member.executable else 0o644
            with open(bundle / member.path, "rb") as file:
                archive.addfile(entry, file)
