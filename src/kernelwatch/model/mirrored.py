"""On the other side of `--via`, an absolute path of the project means one on the client."""

import os

MIRROR_VARIABLE = "KERNELWATCH_MIRROR"  # the folder that stands for the client's root


def mirrored(path: str) -> str:
    return os.environ.get(MIRROR_VARIABLE, "") + path if path.startswith("/") else path
