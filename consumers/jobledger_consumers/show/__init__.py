"""This package finds one job or DAG and describes it, for the commands `show` and `wait`.

`lookup` finds the job, and `details` and `dag_tree` collect what is known of it. `text` and `chart` turn that
into lines, in which users' text is not yet escaped.
"""
