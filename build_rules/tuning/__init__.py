"""`tune:T`: measures the schedules of each kernel, and writes the best into a log that `codegen:T` reads."""
