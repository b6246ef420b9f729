"""The processes of one `jax.distributed` job, and the little that they tell each other.

Messages go through the coordinator's key-value store, not the devices. So a process may wait for
hours without a collective timing out, still answers signals, and hears when another has failed.
With one process, all of this does nothing.
"""

import contextlib
import contextvars
import itertools
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from bert_attn_jax.distributed.stopping import raise_if_stopped
from bert_attn_jax.errors import BertAttnError

logger = logging.getLogger(__name__)

AGAIN = "Finished work is kept: run the same command again to continue"

# A network file system may go on denying for a minute that a new file exists.
_SECONDS_TO_APPEAR = 90.0
_SECONDS_BETWEEN_CHECKS = 1.0
_SECONDS_BETWEEN_REMINDERS = 60.0
_LOST_CONTACT = re.compile(r"gloo|nccl|coordination service|^UNAVAILABLE", re.IGNORECASE)


class AnotherFailed(BertAttnError):
    pass


class _Conversation:
    """Numbered, so that one run's failure does not stop the next run of the same program."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self.prefix = f"bert-attn/{next(self._numbers)}"
        self.rounds = 0
        self.is_open = False
        self.checked_at = 0.0


_conversation = _Conversation()
_is_alone = contextvars.ContextVar("is_alone", default=False)


def count() -> int:
    return jax.process_count() if _has_company() else 1


def index() -> int:
    return jax.process_index() if _has_company() else 0


def _has_company() -> bool:
    return jax.distributed.is_initialized() and not _is_alone.get()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For work that one process of a job does by itself."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def is_first() -> bool:
    """The first process writes the results. All of them compute and return the same ones."""
    return index() == 0


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that ends on all processes together: if one fails, the others raise its error."""
    global _conversation
    if count() == 1 or _conversation.is_open:
        yield
        return
    _conversation = _Conversation()
    _conversation.is_open = True
    try:
        yield
        gather()
    except AnotherFailed:
        raise
    except BaseException as error:
        is_lost = isinstance(error, RuntimeError | ValueError) and _LOST_CONTACT.search(str(error))
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            if is_lost:
                _raise_if_another_failed()
            job().client.key_value_set(f"{_conversation.prefix}/failed/{index()}", _in_words(error))
        if is_lost:
            cause = str(error).partition("\n")[0][:200]
            raise AnotherFailed(
                f"lost contact with another process of this job ({cause}). {AGAIN}"
            ) from error
        raise
    finally:
        _conversation.is_open = False


def gather(value: Any = None) -> list[Any]:
    """Each process's JSON value, in order, once all have given theirs. All must call this."""
    if count() == 1:
        return [value]
    _conversation.rounds += 1
    folder, earlier = (f"{_conversation.prefix}/{_conversation.rounds - n}/" for n in (0, 1))
    job().client.key_value_set(f"{folder}{index()}", json.dumps(value))
    pause, reminded_at = 0.001, time.monotonic()
    while len(given := _read(folder)) < count():
        check()
        if time.monotonic() - reminded_at > _SECONDS_BETWEEN_REMINDERS:
            logger.warning("Waiting for process %d", min(set(range(count())) - set(given)))
            reminded_at = time.monotonic()
        time.sleep(pause)
        pause = min(1.5 * pause, 0.25)
    # Everyone has come to this round, so nobody still reads the one before.
    job().client.key_value_delete(f"{earlier}{index()}")
    return [json.loads(given[process]) for process in range(count())]


def check() -> None:
    """Raises if this process was told to stop, or another has failed. Cheap to call often."""
    raise_if_stopped()
    if count() > 1 and time.monotonic() - _conversation.checked_at > _SECONDS_BETWEEN_CHECKS:
        _raise_if_another_failed()
        _conversation.checked_at = time.monotonic()


def wait_to_see(is_there: Callable[[], bool], where: object) -> None:
    """For files that another process has already written."""
    started = time.monotonic()
    while count() > 1 and not is_there():
        check()
        if time.monotonic() - started > _SECONDS_TO_APPEAR:
            raise BertAttnError(
                f"process {index()} does not see what the others wrote in {where}. All must share"
                " that folder: put it on a network file system, or at gs:// or s3://"
            )
        time.sleep(0.5)


def job() -> Any:
    """JAX's state of the job, which has no public name. Orbax reaches it in the same way."""
    from jax._src.distributed import global_state

    return global_state


def _read(folder: str) -> dict[int, str]:
    return {
        int(key.rpartition("/")[2]): value for key, value in job().client.key_value_dir_get(folder)
    }


def _raise_if_another_failed() -> None:
    for process, what in sorted(_read(f"{_conversation.prefix}/failed/").items()):
        raise AnotherFailed(f"process {process} of {count()} {what}")


def _in_words(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return f"was told to stop. {AGAIN}"
    kind = "" if isinstance(error, BertAttnError) else f"{type(error).__name__}: "
    return f"failed: {kind}{error}".encode(errors="backslashreplace").decode()[:2000]
