"""`tune:T` measures the schedules of each kernel, and writes the best to a log that `codegen:T` reads."""
