"""Random pull requests, and a model of the gate that knows nothing of its code.

A new kind of edit needs a field of `Project` and an `@edit` that sets it. `run_case` says what the
field does to a case, `objections` what the gate must make of that, and a `@writer` adds its files.
"""
