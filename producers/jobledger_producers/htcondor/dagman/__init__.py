"""Reads the files that DAGMan writes beside a DAG file, which its user can read without privilege.

`names` knows what they are called, and `declarations` finds sub-DAGs in the DAG file. `progress` reads `.dagman.out`
and `.metrics`, with the help of `starts`. `managers` follows the DAGMan jobs themselves, `workflow` merges a DAG's two
event logs, and `source` reads a whole tree of DAGs. The fields of its checkpoint must keep their stored names.
"""
