"""State in another file than the compiled function's."""

HISTORY = []
REGISTRY = {}
_VERBOSE = False
_IS_TENSOR = {}
KINDS = {}
ticks = 0


def remember():
    HISTORY.append(len(HISTORY))


def is_verbose():
    return _VERBOSE


def is_tensor(value):
    return _IS_TENSOR.get(type(value), True) and KINDS.get(type(value), True)


def tick():
    global ticks
    ticks += 1
    return ticks > 0 and len(REGISTRY) > 0


class Sampler:
    def __init__(self):
        self.temperature = 1.5
        self.top_k = 5


class Search:
    def widen(self):
        self.top_k += 1


def be_verbose():
    global _VERBOSE
    _VERBOSE = True


EXACT = False


def set_exact(value):
    global EXACT
    EXACT = value
