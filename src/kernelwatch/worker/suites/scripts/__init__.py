"""Files with `triton.testing.perf_report` plots, as they are.

A script is never taken apart and put together again. It runs until it calls `.run()`, and its
function runs until it calls `do_bench`. The timing happens within those two calls, so the script's
variables and `with` blocks are as they would be for Triton's own timer.
"""
