"""Reads an OpenPBS or Torque server's accounting log, and the spool that our hook in its server writes.

`day_files` reads either one's folder, `accounting` and `hook` turn the text into reports, and the billing rules in
`jobs` turn those into events. `source` joins them all.
"""
