"""Other machines: the team's cache, and Dask. A build that uses neither imports none of this."""
