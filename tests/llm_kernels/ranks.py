"""A group of real ranks that runs whatever function a test sends it."""

import multiprocessing
import os
import traceback

import torch
import torch.distributed as dist

_TIMEOUT_SECONDS = 120


class Ranks:
    def __init__(self, size, backend, device, folder):
        self.size, self.backend, self.device = size, backend, torch.device(device)
        self._store = str(folder / "store")
        self._pipes, self._processes = [], []

    def run(self, function, *arguments):
        """Each rank's result of `function(device, *arguments)`."""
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
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch._dynamo", "torch.distributed.tensor.parallel"])
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            place = rank, self.size, self.backend, self.device, self._store
            self._processes.append(context.Process(target=_serve, args=(theirs, *place)))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()


def _serve(pipe, rank, size, backend, device, store):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group(backend, store=dist.FileStore(store, size), rank=rank, world_size=size)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, function(device, *arguments)))
        except BaseException:
            pipe.send((f"rank {rank}: {traceback.format_exc()}", None))
