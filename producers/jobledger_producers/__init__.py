"""Everything that knows a scheduler: it reads the scheduler's files, and turns them into events.

- `source` has the `Source` and `Sink` protocols, and `kind` has `SourceKind`, by which the commands use a source.
- `files` opens input files.
- `pipeline` moves events from sources to a sink.
- `htcondor` and `openpbs` have the sources, and `catalog` lists them.
- `recognition` tells which source reads each of the paths that a person gives.
"""
