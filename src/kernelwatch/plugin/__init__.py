"""The asv plugin, and every line that touches asv's internals."""


def setup() -> None:
    """Called by asv when `"plugins"` names `".kernelwatch.plugin"`."""
    # Imported late: workers load this package for `suite`, and have no use for asv itself.
    from kernelwatch.plugin.hooks import install

    install()
