"""The remote cache, and running steps on Dask. A build that uses neither imports none of this."""
