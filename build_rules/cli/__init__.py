"""The `doit-edge` command, for the work that is not a task of a project's build."""
