"""Each benchmark is a module, to be run as `python -m benchmarks.NAME`. Whatever it starts ends with it."""

import sys

# While Python looks for the module, its name is only in the original arguments. A mere import gets no keeper.
if sys.argv[0] == "-m" and "benchmarks." in sys.orig_argv[-len(sys.argv)]:
    from benchmarks.keeper import go_on_under_keeper

    go_on_under_keeper()
