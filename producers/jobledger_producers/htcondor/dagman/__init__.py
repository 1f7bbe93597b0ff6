"""Reads the files that DAGMan writes beside a DAG file, which its user can read without privilege.

`names` knows what they are called, and `declarations` finds sub-DAGs in the DAG file. `progress` reads `.dagman.out`
and `.metrics`, with the help of `starts`. `buffered_log` reads the two event logs, which `workflow` merges, and
`managers` follows the DAGMan jobs themselves. `checkpoint` is what is saved, and `source` reads a whole tree of DAGs.
"""
