"""Retries a request to a store that is briefly down."""

import logging
from collections.abc import Callable
from typing import TypeVar

from owed_loaders.errors import StoreError
from owed_runner.checkpoint.guarded_store import LeaseLost

T = TypeVar("T")
WRITE_RETRY_SECONDS = 120.0
"""How long a running attempt waits for the store, since it holds results that were paid for."""
READ_RETRY_SECONDS = 3.0
"""How long a command that only reads waits. A wait as short as this is not announced."""
log = logging.getLogger("owed")


def with_retries(action: Callable[[], T], seconds: float, give_up: Callable[[], bool] = lambda: False) -> T:
    """Call `action`, and retry it on StoreError for up to `seconds`, or until `give_up` returns true.

    The first try is made without tenacity, so a command that meets no failure never imports it.
    """
    try:
        return action()
    except StoreError as error:
        failures = [error]
    import tenacity

    def again() -> T:
        if failures:
            raise failures.pop()
        return action()

    def announce(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome and seconds > READ_RETRY_SECONDS:
            log.warning("%s Trying again for up to %.0f s.", state.outcome.exception(), seconds)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(StoreError) & tenacity.retry_if_not_exception_type(LeaseLost),
        stop=lambda state: (state.seconds_since_start or 0) >= seconds or give_up(),
        wait=tenacity.wait_exponential(multiplier=0.1, max=2),
        before_sleep=announce,
        reraise=True,
    )(again)
