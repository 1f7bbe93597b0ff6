"""Opens the files that sources read, whether they are saved or still growing.

- `opening` has `open_file`, the one way to open a file. It alone skips a UTF-8 byte order mark.
- `archives` unpacks gzip, bzip2, xz and UTF-16 for it, and refuses corrupt archives and decompression bombs.
- `line_reader` reads whole lines, with their offsets, from a file that grows.
- `paths` finds a path's archive, and words the error for a path that cannot be read.
- `passed_over` reports the files that a search of folders left out.

How a log is followed through rotation differs for each kind of log, and is in the folder of its source.
"""
