"""Data-parallel training on one machine, through torch.distributed over loopback."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, distributed

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@dataclass(frozen=True)
class Team:
    """The processes that share one training, as one of them sees it."""

    device_type: str = "cpu"
    size: int = 1
    rank: int = 0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.rank) if self.device_type == "cuda" else torch.device("cpu")

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, with one message."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(flat)
            for tensor, mean in zip(tensors, torch.split(flat, [tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view_as(tensor))


@contextmanager
def lead_team(device_type: str, size: int, follow: Callable[[Team], object]) -> Iterator[Team]:
    """This process is rank 0. Each other rank is a new process that calls `follow`, which must be picklable.

    They are plain subprocesses, because a Dask worker may not start those of `multiprocessing`. When any rank dies, the
    next message of the others fails, so none is left behind.
    """
    team = Team(device_type, size)
    if size == 1:
        yield team
        return
    with ExitStack() as stack:
        meeting = f"file://{stack.enter_context(TemporaryDirectory())}/meeting"
        threads = torch.get_num_threads()
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(max(1, threads // size))
        followers = []
        for rank in range(1, size):
            command = [sys.executable, "-c", f"from {__name__} import _follow; _follow()"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            followers.append((process, Team(device_type, size, rank)))
        for process, member in followers:
            assert process.stdin
            assert process.stdout
            pickle.dump((member, meeting, torch.get_num_threads(), follow), process.stdin)
            process.stdin.flush()
            # Meeting would wait a long time for a process that never got this far.
            if not process.stdout.read(1):
                raise RuntimeError(f"Training process {member.rank} ended as it started; its error is above.")
        with _joined(team, meeting):
            yield team


@contextmanager
def _joined(team: Team, meeting: str) -> Iterator[None]:
    os.environ |= {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
    if team.device_type == "cuda":
        torch.cuda.set_device(team.device)
    backend = "nccl" if team.device_type == "cuda" else "gloo"
    distributed.init_process_group(backend, meeting, world_size=team.size, rank=team.rank)
    try:
        yield
        distributed.barrier()
    finally:
        distributed.destroy_process_group()


def _follow() -> None:
    team, meeting, threads, follow = pickle.load(sys.stdin.buffer)
    torch.set_num_threads(threads)
    print(flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with _joined(team, meeting):
        follow(team)
