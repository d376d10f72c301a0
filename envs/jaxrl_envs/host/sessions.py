"""The simulators that are open, and the host's side of a compiled program's calls to them.

A program holds a *ticket* for each copy: the number of its simulator, its place there, and how many
steps the simulator had taken. Each call needs the tickets that the last one gave, which orders the
calls. It also lets the host see any that a compiler dropped, repeated or merged.

Within a `session` no call raises, since JAX would bury the message in tracebacks. It notes the
failure, and from then on every episode ends at once. `Session.check` raises it.
"""

import atexit
import contextlib
import dataclasses
import itertools
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrl_envs.errors import UsageError
from jaxrl_envs.host.simulator import Copies, Interface, Outcome, Simulator, View

SIMULATOR, PLACE, TURN = range(3)  # the parts of a ticket
_VOID = -1  # the turn of a ticket that leads nowhere


class SimulatorError(UsageError):
    """A simulator on the host raised, lost a process, or gave what its spaces do not allow."""


class Misbehaved(Exception):
    """What a simulator did wrong, in words that follow its name."""


@dataclasses.dataclass
class _Open:
    name: str
    simulator: Simulator
    trains: bool
    turn: int = 0
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


_OPEN: dict[int, _Open] = {}
_NUMBERS = itertools.count(1)
_FAILURES: list[BaseException] = []
_SESSIONS: list["Session"] = []  # one may begin inside another, from a run's callback
_ONE_THREAD = threading.RLock()  # a session owns all that is opened while it lasts


class Session:
    def __init__(self) -> None:
        self._first = next(_NUMBERS)

    def check(self, after: Any = None) -> None:
        """Wait for the results so far, close what they were scored in, and raise any failure."""
        jax.block_until_ready(after)
        self.close(lambda each: not each.trains)
        if _FAILURES:
            raise _FAILURES[0]

    def close(self, which: Callable[[_Open], bool] = lambda _: True) -> None:
        for number, each in list(_OPEN.items()):
            if number > self._first and which(each):
                del _OPEN[number]
                with each.lock:
                    each.simulator.close()


atexit.register(Session().close)


@contextlib.contextmanager
def session(is_needed: bool = True) -> Iterator[Session | None]:
    """On leaving, it closes the simulators that were opened within, and raises any's failure.

    Wait for the results of compiled programs before leaving.
    """
    if not is_needed:
        yield None
        return
    with _ONE_THREAD, warnings.catch_warnings():
        # It would print a worker's failure several times before it raised it.
        warnings.filterwarnings("ignore", module=r"gymnasium\.vector\.async_vector_env")
        _SESSIONS.append(current := Session())
        try:
            yield current
            current.check()
        finally:
            current.close()
            _SESSIONS.pop()
            _FAILURES.clear()


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Whatever a simulator raises becomes one message."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise _in_words(name, error) from error


def reset(
    name: str, interface: Interface, open_copies: Callable[[int], Copies], trains: bool, seeds: Any
) -> tuple[np.ndarray, View]:
    """Open a simulator, with a copy for each of the seeds along the last axis."""

    def of_batch(seeds: np.ndarray) -> tuple[np.ndarray, View]:
        tickets = np.zeros((len(seeds), 3), np.int32)
        tickets[:, SIMULATOR], tickets[:, PLACE] = (number := next(_NUMBERS)), range(len(seeds))
        _OPEN[number] = _Open(name, Simulator(interface, len(seeds)), trains)
        view = _safely(number, lambda each: each.simulator.reset(open_copies, seeds))
        return tickets, view or interface.blank(len(seeds)).view

    return _each_batch(of_batch, np.shape(seeds), seeds)


def step(interface: Interface, tickets: Any, actions: Any) -> tuple[np.ndarray, Outcome]:
    """An evaluation stays at the last state of an episode that has ended, with an old ticket.

    Such a copy is left behind. It seems to end again, and cannot be restarted.
    """

    def of_batch(tickets: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Outcome]:
        after = tickets.copy()

        def advance(each: _Open) -> Outcome:
            _require_whole(each, tickets)
            wanted = tickets[:, TURN] == each.turn
            outcome = each.simulator.step(actions, wanted)
            each.turn += 1
            after[:, TURN] = np.where(wanted, each.turn, _VOID)
            return outcome._replace(terminated=outcome.terminated | ~wanted)

        return after, _safely(tickets[0, SIMULATOR], advance) or interface.blank(len(tickets))

    return _each_batch(of_batch, tickets.shape[:-1], tickets, actions)


def restart(interface: Interface, tickets: Any, done: Any) -> tuple[np.ndarray, View]:
    def of_batch(tickets: np.ndarray, done: np.ndarray) -> tuple[np.ndarray, View]:
        def start_again(each: _Open) -> View:
            _require_whole(each, tickets)
            if (tickets[:, TURN] != each.turn).any():
                raise Misbehaved("was stepped from a state that it had left, and it cannot go back")
            return each.simulator.restart(done)

        view = _safely(tickets[0, SIMULATOR], start_again)
        return tickets, view or interface.blank(len(tickets)).view

    return _each_batch(of_batch, done.shape, tickets, done)


def render(ticket: np.ndarray) -> np.ndarray:
    """Of the state that the simulator is in now."""
    if _FAILURES:
        raise _FAILURES[0]
    each = _OPEN[int(ticket[SIMULATOR])]
    with each.lock, explained(each.name):
        return each.simulator.render()


def _each_batch(function: Callable[..., Any], leading: tuple[int, ...], *arguments: Any) -> Any:
    """The last leading axis is that of a batch's copies. Any before it are members or shards."""
    arrays = [np.asarray(argument) for argument in arguments]
    if len(leading) == 1:
        return function(*arrays)
    copies = leading[-1] if leading else 1
    batches = [x.reshape(-1, copies, *x.shape[len(leading) :]) for x in arrays]
    results = [function(*batch) for batch in zip(*batches, strict=True)]
    return jax.tree.map(lambda *each: np.stack(each).reshape(leading + each[0].shape[1:]), *results)


def _safely(number: Any, call: Callable[[_Open], Any]) -> Any:
    """None after any failure, or if Ctrl-C has closed the simulator under a running program."""
    if _FAILURES or (each := _OPEN.get(int(number))) is None:
        return None
    try:
        with each.lock, explained(each.name):
            return call(each)
    except BaseException as failure:  # Ctrl-C too
        if not _SESSIONS:
            raise
        _FAILURES.append(failure)
        return None


def _require_whole(each: _Open, tickets: np.ndarray) -> None:
    size, number = each.simulator.size, tickets[0, SIMULATOR]
    if tickets[:, :TURN].tolist() != [[number, place] for place in range(size)]:
        raise Misbehaved(f"was stepped in part, but its {size} copies can only step together")


def _in_words(name: str, error: BaseException) -> SimulatorError:
    if isinstance(error, Misbehaved):
        return SimulatorError(f"The simulator of {name} {error}.")
    where = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, EOFError | ConnectionError) and "multiprocessing" in where.filename:
        return SimulatorError(f"The simulator of {name} hung up: one of its processes has died.")
    what = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".: ")
    # A worker's exception is raised again by Gymnasium, and that place tells nothing.
    place = "" if "async_vector_env" in where.filename else f" ({where.filename}:{where.lineno})"
    return SimulatorError(f"The simulator of {name} raised {what}{place}.")
