"""Password validation, Argon2 hashing and rate limiting of failed attempts."""

import math
import threading
import time
import unicodedata
from collections.abc import Callable, Hashable
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from gbmcore.errors import InvalidInputError, PermissionDeniedError
from gbmcore.limits import MAX_TEXT_CHARACTERS

MIN_PASSWORD_LENGTH = 10
UNTHROTTLED_ATTEMPT_COUNT = 3
INITIAL_BACKOFF_S = 5.0
MAX_BACKOFF_S = 300.0  # bounds the lockout that failed attempts on a colleague's account can cause
ATTEMPT_EXPIRY_S = 3600.0

_HASHER = PasswordHasher()
_HASH_SEMAPHORE = threading.Semaphore(2)  # each hash takes 64 MB


def hash_password(password: str) -> str:
    """Return the Argon2 hash of `password`. Raise InvalidInputError if its length is out of range."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_TEXT_CHARACTERS:
        raise InvalidInputError(
            f"A password needs {MIN_PASSWORD_LENGTH} to {MAX_TEXT_CHARACTERS:,} characters. Try a few words.",
            code="invalid_password_length",
        )
    with _HASH_SEMAPHORE:
        return _HASHER.hash(_normalize_password(password))


def verify_password(password_hash: str | None, password: str) -> bool:
    """Return whether `password` matches `password_hash`.

    A missing hash takes the same time to verify, so that timing does not reveal which accounts exist.
    """
    try:
        with _HASH_SEMAPHORE:
            _HASHER.verify(password_hash or _get_dummy_hash(), _normalize_password(password))
    except VerifyMismatchError:
        return False
    return password_hash is not None


@cache
def _get_dummy_hash() -> str:
    return _HASHER.hash("")


def _normalize_password(password: str) -> str:
    return unicodedata.normalize("NFC", password)  # keyboards differ in how they send an accent


class RateLimiter:
    """Exponential backoff per key, after UNTHROTTLED_ATTEMPT_COUNT failures."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._attempts: dict[Hashable, tuple[int, float]] = {}

    def check_attempt(self, key: Hashable) -> None:
        """Raise PermissionDeniedError if `key` is in its backoff period; otherwise record an attempt.

        The attempt counts as failed until `reset_attempts`, so that concurrent attempts are limited too.
        """
        with self._lock:
            now = self._clock()
            self._attempts = {k: v for k, v in self._attempts.items() if now - v[1] < ATTEMPT_EXPIRY_S}
            failure_count, last_attempt_s = self._attempts.get(key, (0, now))
            if failure_count >= UNTHROTTLED_ATTEMPT_COUNT:
                backoff_s = min(
                    INITIAL_BACKOFF_S * 2 ** min(failure_count - UNTHROTTLED_ATTEMPT_COUNT, 10), MAX_BACKOFF_S
                )
                if (remaining_s := math.ceil(last_attempt_s + backoff_s - now)) > 0:
                    raise PermissionDeniedError(
                        f"Too many wrong passwords. Try again in {remaining_s} s.", code="too_many_attempts"
                    )
            self._attempts[key] = failure_count + 1, now

    def reset_attempts(self, key: Hashable) -> None:
        with self._lock:
            self._attempts.pop(key, None)
