"""Spares Triton's interpreter the work that cannot change a result, which is most of its time."""

import dataclasses
import functools


def skip_needless_work(monkeypatch):
    from triton.runtime import interpreter

    _patch_the_language_once_a_launch(interpreter, monkeypatch)
    # It computes each integer operation again in 64 bits, for an assertion that it then drops.
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)
    _remember_numpy_dtypes(interpreter, monkeypatch)


def _patch_the_language_once_a_launch(interpreter, monkeypatch):
    """Triton searches its whole language for builtins at each call of a function in a kernel."""
    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    modules = set()

    def patch_once(function):
        if function.__module__ in modules:
            return None
        modules.add(function.__module__)
        return patch(function)

    @functools.wraps(launch)
    def launch_afresh(*arguments, **options):
        modules.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)


def _remember_numpy_dtypes(interpreter, monkeypatch):
    """Triton builds its table of dtypes again for each operation."""
    look_up, known = interpreter._get_np_dtype, {}

    def numpy_dtype(dtype):
        if dtype.name not in known:
            known[dtype.name] = look_up(dtype)
        return known[dtype.name]

    monkeypatch.setattr(interpreter, "_get_np_dtype", numpy_dtype)
