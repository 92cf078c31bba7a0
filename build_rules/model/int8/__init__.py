"""The step `int8:M`: runs the quantiser of `quantise/`, measures what the model lost, and tells the user."""
