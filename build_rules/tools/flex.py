"""The environment that runs models with Flex operators on this machine."""

from build_rules.tools.environments import LOCKS, Environment

VERSION = "2.16.1"
FLEX = Environment("flex", LOCKS / "flex.txt", "1 GB", python="3.11")
