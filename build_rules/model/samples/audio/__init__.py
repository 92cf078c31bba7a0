"""Sound as a model's input: the files, the features of `[audio]`, and the tables that the firmware's C shares."""
