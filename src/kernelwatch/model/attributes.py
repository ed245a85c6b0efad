"""The names that mean something to kernelwatch but not to asv, so that a suite may use them too."""

# The attribute that lists those of them which a class, method or module uses in its own sense.
IGNORES = "kernelwatch_ignores"
MEANINGS = {
    "check": "is called to verify the output",
    "world_size": "starts that many ranks",
    "mutates": "names the tensors to restore",
    "peers": "names the providers that never fail the gate",
    "threshold": "is the smallest change that counts",
    "bytes_moved": "is the work of a call",
    "flops": "is the work of a call",
}
