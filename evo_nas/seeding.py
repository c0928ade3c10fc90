"""Random draws as functions of (seed, purpose, position), so that resuming needs no saved state."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch

_CPU = torch.device("cpu")


def on_rank(purpose: str, rank: int) -> str:
    """Each rank makes draws of its own, and rank 0 those of a single process."""
    return f"{purpose} on rank {rank}" if rank else purpose


def derive_seed(seed: int, purpose: str, position: int = 0) -> int:
    digest = hashlib.blake2b(f"{seed}/{purpose}/{position}".encode(), digest_size=7).digest()
    return int.from_bytes(digest)


def generator_for(
    seed: int, purpose: str, position: int = 0, device: torch.device | str = "cpu"
) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(seed, purpose, position))


@dataclass
class StepDraws:
    """`generator_for` at each step, by seeding one generator again."""

    seed: int
    purpose: str
    _generator: torch.Generator | None = None

    def at(self, step: int, rank: int = 0, device: torch.device = _CPU) -> torch.Generator:
        if self._generator is None or self._generator.device.type != device.type:
            self._generator = torch.Generator(device)
        return self._generator.manual_seed(
            derive_seed(self.seed, on_rank(self.purpose, rank), step)
        )

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return StepDraws, (self.seed, self.purpose)


@contextmanager
def seeded_draws(
    seed: int, purpose: str, position: int = 0, device: torch.device = _CPU
) -> Iterator[None]:
    """Seed torch's own generators inside, and leave the caller's random state as it was."""
    derived, others = (
        derive_seed(seed, purpose, position),
        [device] * (device.type in ("cuda", "mps")),
    )
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.default_generator.manual_seed(derived)
        if others:
            torch.get_device_module(device).manual_seed(derived)
        yield


def seeded_weights(seed: int) -> AbstractContextManager[None]:
    return seeded_draws(seed, "weights")
