"""A group of real ranks that runs whatever function a test sends it."""

import gc
import importlib
import multiprocessing.connection
import os
import traceback

import torch
import torch.distributed as dist

_TIMEOUT_SECONDS = 120
_SLOW_IMPORTS = ["torch._dynamo", "torch.distributed.tensor.parallel"]


def warm_context():
    """Returns a multiprocessing context whose processes have already imported torch."""
    if torch.cuda.is_available():
        # A fork of this process could use neither CUDA nor autograd's threads.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_SLOW_IMPORTS)
        return context
    for name in _SLOW_IMPORTS:
        importlib.import_module(name)
    return multiprocessing.get_context("fork")


class Ranks:
    def __init__(self, size, backend, device, folder):
        self.size, self.backend, self.device = size, backend, torch.device(device)
        self._store = str(folder / "store")
        self._pipes, self._processes = [], []

    def run(self, function, *arguments):
        """Returns each rank's result of `function(device, *arguments)`."""
        if not self._processes:
            self._start()
        for pipe in self._pipes:
            pipe.send((function, arguments))
        results, waiting = {}, list(self._pipes)
        try:
            while waiting:
                ready = multiprocessing.connection.wait(waiting, _TIMEOUT_SECONDS)
                assert ready, "the ranks hang"
                failure, results[ready[0]] = ready[0].recv()
                assert not failure, failure
                waiting.remove(ready[0])
        except BaseException:
            # The others may be waiting in a collective.
            self.close()
            raise
        return [results[pipe] for pipe in self._pipes]

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._pipes, self._processes = [], []
        self._store += "+"

    def _start(self):
        context = warm_context()
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            place = rank, self.size, self.backend, self.device, self._store
            self._processes.append(context.Process(target=_serve, args=(theirs, *place)))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()


def _serve(pipe, rank, size, backend, device, store):
    # A collection would copy every page that the fork shares.
    gc.freeze()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group(backend, store=dist.FileStore(store, size), rank=rank, world_size=size)
    # A fork holds both ends of its pipe, so it would not notice there that the tests have died.
    parent = multiprocessing.parent_process()
    while pipe in multiprocessing.connection.wait([pipe, parent.sentinel]):
        function, arguments = pipe.recv()
        try:
            pipe.send((None, function(device, *arguments)))
        except BaseException:
            pipe.send((f"rank {rank}: {traceback.format_exc()}", None))
