"""Programs that hand calls to a timer, as they are.

A program is never taken apart and put together again. It runs until it gives the wanted call to its
timer, and is measured from within there, so its variables and `with` blocks are as they would be
for that timer. A case is named by its `perf_report` plot, or else by the frames that lead to it.
"""
