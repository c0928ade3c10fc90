"""The processes of a run under Lightning's DDP.

Rank 0 runs the command: it plans, owns the folder and writes every file. The other ranks wait for
it to hand them a fit, and take part in that. torchrun and srun may start them.

Lightning's launchers do not suit a library. On a script with no main guard, `ddp` runs all of the
script again in each process and `ddp_spawn` raises. `ddp_fork`, the one for notebooks, hangs once
torch has used its threads, as calibration does.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from evo_nas.errors import InputError, TrainingError

# The others wait while rank 0 decodes a folder or tests a model.
_PATIENCE = timedelta(hours=12)
_SECONDS_TO_NOTICE = 30
_LOST_RANK = "another rank has stopped; resume=true continues the run"


@dataclass(frozen=True)
class Team:
    devices: int = 1
    nodes: int = 1
    rank: int = 0

    @property
    def size(self) -> int:
        return self.devices * self.nodes

    def share(self, job: Callable[[Team], Any] | None) -> None:
        """Have the other ranks call `job`, or tell them that there is no more to do."""
        if self.size > 1:
            # By value, since a user's space may be defined in a notebook.
            dist.broadcast_object_list(
                [job and cloudpickle.dumps(job)], src=0, device=torch.device("cpu")
            )


class TeamEnvironment(LightningEnvironment):
    """Unlike Lightning's for SLURM, it saves and loads no checkpoints of its own."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self.team = team

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.team.rank % self.team.devices

    def node_rank(self) -> int:
        return self.team.rank // self.team.devices


def _connect(team: Team, device_type: str, meeting_place: str) -> None:
    backend = "cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo"
    dist.init_process_group(backend, meeting_place, _PATIENCE, team.size, team.rank)


def _follow(team: Team) -> None:
    while True:
        box: list[Any] = [None]
        dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
        if box[0] is None:
            return
        cloudpickle.loads(box[0])(team)


def _rank_given_by_a_launcher(size: int) -> int | None:
    """torchrun and srun start a process for each rank themselves."""
    for kind in (TorchElasticEnvironment, SLURMEnvironment):
        if kind.detect() and (launcher := kind()).world_size() > 1:
            if launcher.world_size() != size:
                raise InputError(
                    f"{launcher.world_size()} processes were launched, "
                    f"but trainer.devices times trainer.num_nodes is {size}"
                )
            os.environ.setdefault("MASTER_ADDR", launcher.main_address)
            os.environ.setdefault("MASTER_PORT", str(launcher.main_port))
            return launcher.global_rank()
    return None


def _first_rank_of_this_node(devices: int, nodes: int) -> int:
    if nodes == 1:
        return 0
    if not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= set(os.environ):
        raise InputError(
            f"trainer.num_nodes={nodes} needs srun or torchrun, "
            "or MASTER_ADDR, MASTER_PORT and NODE_RANK on each node"
        )
    return int(os.environ["NODE_RANK"]) * devices


@contextmanager
def _follower(team: Team, *arguments: str) -> Iterator[None]:
    command = [sys.executable, "-m", __name__, *map(str, astuple(team)), *arguments]
    dismissed = threading.Event()

    def watch() -> None:
        """Gloo raises when a rank dies, but NCCL, or a meeting not yet complete, would wait."""
        process.wait()
        if not dismissed.wait(_SECONDS_TO_NOTICE):
            print(f"evo-nas: {_LOST_RANK}", file=sys.stderr, flush=True)
            os._exit(1)

    # In a session of its own, Ctrl-C reaches rank 0 alone.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            dismissed.set()
            process.kill()


@contextmanager
def open_team(devices: int, nodes: int, device_type: str) -> Iterator[Team]:
    """Only rank 0 enters the block. Any other follows it, and then exits."""
    team = Team(devices, nodes)
    if team.size == 1:
        yield team
        return
    present = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device_type, devices)
    if devices > present:
        raise InputError(f"trainer.devices={devices}, but torch finds {present} of {device_type}")
    with ExitStack() as stack:
        meeting_place = "env://"
        if (rank := _rank_given_by_a_launcher(team.size)) is None:
            rank = _first_rank_of_this_node(devices, nodes)
            if nodes == 1:
                # A file and the loopback interface: nothing listens to the network.
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                meeting_place = f"file://{Path(folder, 'ranks')}"
                loopback = "lo0" if sys.platform == "darwin" else "lo"
                os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads := max(1, torch.get_num_threads() // devices))
            for other in range(rank + 1, rank + devices):
                options = device_type, meeting_place, str(threads)
                stack.enter_context(_follower(replace(team, rank=other), *options))
        team = replace(team, rank=rank)
        _connect(team, device_type, meeting_place)
        # After a fault, NCCL would wait here for ranks that are in the middle of a step.
        stack.push(
            lambda fault, *_: (
                None if fault and device_type == "cuda" else dist.destroy_process_group()
            )
        )
        if rank:
            _follow(team)
            sys.exit(0)
        try:
            yield team
        except RuntimeError as error:
            if "gloo" in str(error) or isinstance(error, dist.DistError):
                raise TrainingError(_LOST_RANK) from error
            raise
        team.share(None)


def _exit_with_parent() -> None:
    """The pipe closes however the parent ends, kill -9 included."""
    os.read(0, 1)
    os._exit(1)


def _follower_main(
    devices: str, nodes: str, rank: str, device_type: str, meeting_place: str, threads: str
) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(int(threads))
    team = Team(int(devices), int(nodes), int(rank))
    _connect(team, device_type, meeting_place)
    try:
        _follow(team)
    except RuntimeError as error:
        # Rank 0 has stopped or met the same fault, and says so itself.
        if "gloo" not in str(error) and not isinstance(error, TrainingError | dist.DistError):
            raise
    # It holds no files, and Gloo's threads can abort an interpreter that shuts down around them.
    os._exit(0)


if __name__ == "__main__":
    _follower_main(*sys.argv[1:])
