"""The script that starts the second build. It runs doit in the folder of its first argument, with another umask."""

import os
import sys

from doit.doit_cmd import DoitMain

if __name__ == "__main__":
    if os.umask(0o077) == 0o077:
        os.umask(0o022)
    os.chdir(sys.argv[1])
    sys.exit(DoitMain().run(sys.argv[2:]))
