"""The answers that a model should give, and the comparison of other answers with them."""
