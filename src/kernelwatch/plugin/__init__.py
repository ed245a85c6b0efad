"""The asv plugin, and every line that touches asv's internals."""


def setup() -> None:
    """asv calls this when `"plugins"` names `".kernelwatch.plugin"`."""
    # Imported late: kernelwatch's own commands use this package without the hooks.
    from kernelwatch.plugin.hooks import install

    install()
