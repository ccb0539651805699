"""Finding, reading and writing the files that people keep: data sets, sheets and configs."""
