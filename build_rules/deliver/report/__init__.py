"""`report:T` writes one HTML page about a target. The page needs no network."""
