"""`make peers` must not let a peer's pin replace torch. Real pip, on made-up wheels."""

import venv
import zipfile
from pathlib import Path

import pip
import pytest

from scripts import set_up


def wheel(folder, name, version, requires=""):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        info = f"{name}-{version}.dist-info"
        needs = f"Requires-Dist: {requires}\n" if requires else ""
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")


def test_the_peer_that_fits_torch_is_chosen_or_none(tmp_path, capsys):
    for version in ("1.0", "2.0"):
        wheel(tmp_path, "torch", version)
        wheel(tmp_path, "peer", version, f"torch=={version}")
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    # The environment borrows pip, which is quicker than installing it.
    (tmp_path / "pip").symlink_to(Path(pip.__file__).parent)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(str(tmp_path))
    local = "--isolated", "--no-index", f"--find-links={tmp_path}"

    def installed():
        return sorted(each.stem for each in site.glob("*.dist-info"))

    set_up.install(python, *local, "torch==1.0")
    set_up.install_keeping_torch(python, *local, "peer")
    assert installed() == ["peer-1.0", "torch-1.0"]
    with pytest.raises(SystemExit):
        set_up.install_keeping_torch(python, *local, "peer==2.0")
    assert installed() == ["peer-1.0", "torch-1.0"] and "torch 1.0 stays" in capsys.readouterr().out
