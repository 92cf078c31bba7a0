"""`report:T`: one page about a target, for a browser with no network."""
