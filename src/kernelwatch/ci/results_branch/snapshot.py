"""The results branch at one commit, as one copy of the results."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from kernelwatch.git.command import Git
from kernelwatch.store.merge import Files, is_stored

_DEFAULT_FILTER = "remote.origin.partialclonefilter"
_SETTINGS = "GIT_CONFIG_PARAMETERS"  # what `git -c` sets


def fetch_from_origin(git: Git, wanted: Iterable[str], *options: str, **environ: str) -> None:
    had_filter = git.ask("config", _DEFAULT_FILTER)
    request = "fetch", "--quiet", "--no-tags", "--recurse-submodules=no", *options, "origin"
    try:
        git.raw(*request, *wanted, stdin=b"", **environ)
    finally:
        if not had_filter:
            # git would apply our filter to the user's own fetches too.
            git.ask("config", "--unset", _DEFAULT_FILTER)


class Snapshot:
    """`commit` is None before the branch's first."""

    def __init__(self, git: Git, commit: str | None) -> None:
        self._git, self.commit = git, commit
        self.listing = git("ls-tree", "-r", "-z", "--full-tree", commit) if commit else ""
        entries = (entry.split("\t", 1) for entry in self.listing.split("\0") if entry)
        self.ids: Mapping[str, str] = {
            path: about.split()[2]
            for about, path in entries
            if about.startswith("100") and is_stored(path)
        }

    def read(self, paths: Sequence[str]) -> Files:
        if not (wanted := [self.ids[path] for path in paths]):
            return {}
        if absent := self._absent.intersection(wanted):
            # git would ask for each on its own. Origin must not hear that we have their commit.
            settings = os.environ.get(_SETTINGS, "") + " 'fetch.negotiationAlgorithm=noop'"
            unheard = {_SETTINGS: settings.strip()}
            fetch_from_origin(self._git, absent, "--filter=blob:none", **unheard)
            self._absent -= absent
        listed = "".join(f"{each}\n" for each in wanted).encode()
        stream = io.BytesIO(self._git.raw("cat-file", "--batch", stdin=listed))
        files = {}
        for path in paths:
            files[path] = stream.read(int(stream.readline().split()[2]))
            stream.readline()
        return files

    @cached_property
    def _absent(self) -> set[str]:
        """Returns the ids of the files that a fetch has left on origin."""
        objects = self._git("rev-list", "--objects", "--missing=print", f"{self.commit}^{{tree}}")
        return {line[1:] for line in objects.splitlines() if line.startswith("?")}
