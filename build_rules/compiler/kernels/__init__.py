"""Each operator as a tensor expression with a schedule. `table.py` lists them."""
