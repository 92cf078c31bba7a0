"""Finds, identifies and runs external programs. No other package starts a process."""
