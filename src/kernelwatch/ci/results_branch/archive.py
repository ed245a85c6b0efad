"""A zip file of results, as one copy of them."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.git.trees import blob_id
from kernelwatch.store.files import Warn, replacing_file
from kernelwatch.store.merge import Files, is_stored


class Archive:
    """The file that a runner without a write token hands to a job that has one."""

    def __init__(self, file: Path, warn: Warn) -> None:
        try:
            with zipfile.ZipFile(file) as archive:
                names = [name for name in archive.namelist() if not name.endswith("/")]
                self._files = {name: archive.read(name) for name in names if is_stored(name)}
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(f"cannot read the archive {file}: {error}") from error
        for name in names:
            if name not in self._files:
                warn(f"{name!r} in {file} is no result, and was passed over")
        self.ids: Mapping[str, str] = {p: blob_id(content) for p, content in self._files.items()}

    def read(self, paths: Sequence[str]) -> Files:
        return {path: self._files[path] for path in paths}


def write_archive(file: Path, files: Files) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing_file(file) as packed,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for path, content in files.items():
            archive.writestr(path, content)
