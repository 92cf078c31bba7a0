"""`compare:T`: what has changed since a release."""
