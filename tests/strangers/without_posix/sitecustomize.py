"""On PYTHONPATH, this hides from `build_rules`, in workers too, what Python's manual marks "Availability: Unix".

Other packages still see it all: they ask the platform, which is still Linux. This is a mock, and no test of Windows.
"""

import builtins
import re
import types

MODULES = {"crypt", "curses", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
NAMES = {
    "os": r"""[gs]et(e|re|res)?[ug]id | [gs]etgroups | [gs]et(pgid|pgrp|sid|priority) | killpg | fork\w* | nice | uname
        | register_at_fork | wait[34]? | waitid | WNOHANG | WIF\w+ | openpty | ttyname | pipe2 | mkfifo | mknod
        | memfd_create | [lf]?chown | fchmod | fchdir | f?statvfs | sysconf | getloadavg | sched_\w+ | posix_\w+
        | p(read|write)v? | sendfile | lockf | f?datasync | sync | [gs]et_blocking | environb | \w+xattr
        | O_(NONBLOCK|NOFOLLOW|CLOEXEC|DIRECTORY|NOCTTY|SYNC|PATH|TMPFILE)""",
    "signal": r"SIG(?!(ABRT|FPE|ILL|INT|SEGV|TERM)$)[A-Z0-9]+ | alarm | pause | [gs]etitimer | pthread_\w+ | sigwait",
    "select": r"e?poll | E?POLL\w+ | PIPE_BUF",
    "socket": r"AF_UNIX",
    "time": r"tzset | clock_gettime\w*",
    "mmap": r"MAP_\w+ | PROT_\w+",
}
# These ask `sys.platform` first, which here still says "linux".
ASK_FIRST = {"build_rules.tools.process": {"killpg", "SIGKILL"}, "build_rules.project.linux": {"uname"}}


class Reduced(types.ModuleType):
    def __init__(self, module, spared):
        super().__init__(module.__name__)
        self.__module, self.__spared = module, spared

    def __getattr__(self, name):
        if name not in self.__spared and re.fullmatch(NAMES[self.__name__], name, re.VERBOSE):
            raise AttributeError(f"{self.__name__}.{name} is only on POSIX")
        return getattr(self.__module, name)


def guarded_import(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    importer = getattr((globals or {}).get("__spec__"), "name", "")
    if not importer.startswith("build_rules"):
        return real(name, globals, locals, fromlist, level)
    if name.partition(".")[0] in MODULES:
        raise ModuleNotFoundError(f"{name} is only on POSIX", name=name)
    module = real(name, globals, locals, fromlist, level)
    return Reduced(module, ASK_FIRST.get(importer, ())) if module.__name__ in NAMES else module


builtins.__import__ = guarded_import
