"""Opens the files that sources read, whether they are saved or still growing. `opening.open_file` is the one way.

How a log is followed through rotation differs for each kind of log, and is in the folder of its source.
"""
