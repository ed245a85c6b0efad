"""What the two ends tell each other. Paths are the client's own, and absolute."""

from pathlib import Path

from msgspec import Struct

from kernelwatch.model.hashes import short_hash
from kernelwatch.model.release import release
from kernelwatch.store.rechecks import Recheck

# For each repository, objects that the server has, with all that they lead to.
Held = dict[str, list[str]]


class Hello(Struct, tag=True):
    """This and `Closed` must stay as they are, since any two versions exchange them."""

    version: str


class Closed(Struct, tag=True):
    reason: str = "it was ended"


class Request(Struct, tag=True):
    project: str
    arguments: list[str]
    folder: str
    replaced: dict[str, str]  # options whose values meant something on the client only
    files: dict[str, str]  # the options that name a file to write
    results: str | None  # the folder whose new rechecks go back
    terminals: dict[int, tuple[int, int]]  # the sizes of the streams that are terminals
    encoding: str


class Holdings(Struct, tag=True):
    held: Held


class Repository(Struct):
    folder: str
    pack: bytes
    git_files: dict[str, bytes | None]  # such as HEAD
    tree: str  # the working tree as a commit. A bare repository has none
    untracked: bytes


class Update(Struct, tag=True):
    repositories: list[Repository] = []  # each before those inside it
    files: dict[str, bytes] = {}  # needed, although they are ignored or in no repository
    links: dict[str, str] = {}
    held: Held = {}


class Interrupt(Struct, tag=True):
    pass


class Output(Struct, tag=True):
    target: int | str  # a stream that goes on with this, or an option whose file is now this
    content: bytes


class Exit(Struct, tag=True):
    code: int | str  # or why there is none
    rechecks: dict[str, list[Recheck]] = {}  # by machine


Message = Hello | Closed | Request | Holdings | Update | Interrupt | Output | Exit


def own_version() -> str:
    """Two installs from git may differ under one number, so the code is what counts."""
    code = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py"))]
    return f"{release()} (code {short_hash(code)[:8]})"
