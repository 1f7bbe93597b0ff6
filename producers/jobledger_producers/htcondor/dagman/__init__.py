"""Events from the files that DAGMan writes beside a DAG file, which its user can read without privilege."""
