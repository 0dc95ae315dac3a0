"""The same starting point for every test: an empty Dynamo and fixed random state."""

from __future__ import annotations

import pickle
import random
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

# Not a seed that people choose, so that their own seeding can be told from ours.
SEED = 0x70C4_7ACE


def frames_compiled() -> int:
    """How many frames Dynamo has taken on since its last reset."""
    module = sys.modules.get("torch._dynamo.convert_frame")
    if module is None:
        return 0
    try:
        return int(max(sum(module.FRAME_COMPILE_COUNTER.values()), len(module.input_codes.seen)))
    except AttributeError:
        return 1


def reset_dynamo() -> None:
    """Costs nothing when there is nothing to forget."""
    if not frames_compiled():
        return
    import torch._dynamo

    # A reset also drops the callbacks that a project registered once, on import.
    handler = getattr(torch._dynamo, "callback_handler", None)
    callbacks = {name: list(getattr(handler, name, ())) for name in ("start_callbacks", "end_callbacks")}
    torch._dynamo.reset()
    for name, registered in callbacks.items():
        if registered:
            getattr(handler, name).extend(registered)


def forget_first_uses() -> None:
    """From torch 2.13 this source adds its guard only on its first use in the process."""
    functions = sys.modules.get("torch._dynamo.variables.functions")
    source = getattr(functions, "get_pytree_SUPPORTED_NODES_source", None)
    if source is not None:
        source.cache_clear()


@dataclass(frozen=True)
class RandomState:
    """That of each generator whose library is loaded."""

    python: Any
    torch: Any = None
    numpy: Any = None
    accelerator: Any = None

    @classmethod
    def current(cls, *, about_to_seed: bool = False) -> RandomState:
        torch, numpy = _torch(), _numpy()
        return cls(
            random.getstate(),
            torch.default_generator.get_state() if torch else None,
            _numpy_state(numpy, about_to_seed) if numpy else None,
            torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else None,
        )

    def restore(self) -> None:
        if self.python is not None:
            random.setstate(self.python)
        if self.torch is not None:
            sys.modules["torch"].default_generator.set_state(self.torch)
        if isinstance(self.numpy, dict):
            _numpy().set_state(self.numpy)
        elif self.numpy is not None:
            _numpy().set_bit_generator(self.numpy)
        if self.accelerator is not None:
            sys.modules["torch"].cuda.set_rng_state_all(self.accelerator)


def _numpy_state(numpy: Any, about_to_seed: bool) -> Any:
    """Copying the state out and back takes a fifth as long as a trivial test, so the generator is set aside instead."""
    if not about_to_seed or not hasattr(numpy, "set_bit_generator"):
        return numpy.get_state(legacy=False)
    own = numpy.get_bit_generator()
    spare = _spare_generator(numpy)
    if own is spare:  # A run of pytest inside a traced test.
        return numpy.get_state(legacy=False)
    numpy.set_bit_generator(spare)
    return own


@cache
def _spare_generator(numpy: Any) -> Any:
    return numpy.MT19937(SEED)


def seed() -> None:
    random.seed(SEED)
    if torch := _torch():
        # `torch.manual_seed` queues a call, with a formatted traceback, for each kind of accelerator.
        torch.default_generator.manual_seed(SEED)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(SEED)
        else:
            _seed_cuda_once_it_starts(torch)
    if numpy := _numpy():
        numpy.seed(SEED)


@cache
def _seed_cuda_once_it_starts(torch: Any) -> None:
    torch.cuda.manual_seed_all(SEED)


class SeedWatch:
    """Tells whether anything seeds torch between now and `user_seeded`, as a project's own hook may."""

    def __init__(self) -> None:
        torch = _torch()
        self._generator = torch.default_generator if torch else None
        if self._generator is not None:
            self._state = self._generator.get_state()
            self._generator.manual_seed(SEED)

    def user_seeded(self) -> bool:
        generator, self._generator = self._generator, None
        if generator is None or generator.initial_seed() != SEED:
            return generator is not None
        generator.set_state(self._state)
        return False


def taken_over(since: RandomState) -> RandomState:
    """The generators that the user's code seeded. Only torch's can tell a seeding from a draw."""
    torch, now = _torch(), RandomState.current()
    seeded_torch = torch and since.torch is not None and torch.initial_seed() != SEED
    used_numpy = since.numpy is not None and pickle.dumps(now.numpy) != pickle.dumps(since.numpy)
    return RandomState(
        now.python if now.python != since.python else None,
        now.torch if seeded_torch else None,
        now.numpy if used_numpy else None,
        now.accelerator if seeded_torch else None,
    )


def import_torch() -> None:
    """A test that imports torch itself must find it seeded, whether or not it is the first to."""
    import torch  # noqa: F401


def _numpy() -> Any:
    """NumPy 2 loads its generator on first use, which would leave the first test to use it unseeded."""
    return getattr(sys.modules.get("numpy"), "random", None)


def _torch() -> Any:
    module = sys.modules.get("torch")
    return module if hasattr(module, "default_generator") else None
