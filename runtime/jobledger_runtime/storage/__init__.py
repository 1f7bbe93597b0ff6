"""Files that must survive a crash.

`state_files` keeps single values such as checkpoints, `sqlite` opens a database, and `disk_queue` buffers messages.
"""
