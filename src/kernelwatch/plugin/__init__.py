"""The asv plugin, and every line that touches asv's internals."""


def setup() -> None:
    """Called by asv when `"plugins"` names `".kernelwatch.plugin"`."""
    # Imported late: kernelwatch's own commands use this package without the hooks.
    from kernelwatch.plugin.hooks import install

    install()
