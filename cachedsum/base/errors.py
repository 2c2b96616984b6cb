"""The errors that cachedsum explains to its user. Their messages never hold patient data."""

import errno
import os
import platform
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath


class CachedsumError(Exception):
    """Work could not be finished, for a cause that the message names. Exit status 1."""


class InputError(CachedsumError):
    """The sweep, the data or the hardware is not usable as given. Exit status 2."""


class DivergedError(CachedsumError):
    """Training gave numbers that are not finite."""


class DamagedFileError(CachedsumError):
    """A cache file failed its checksum or vanished, and has to be made again."""


class UnexpectedError(Exception):
    """Stands in for an error that cachedsum cannot explain, whose own message may quote a patient."""


_DEVICE_FAILURES = ("CUDA error", "cuDNN error", "CUDA driver")
_CREDENTIAL_SIGNS = ("ExpiredToken", "ACCESS_DENIED", "AccessDenied", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT")
# The answer to a HEAD request has no body, so S3's word for an expired token is lost and only its status is left.
_EXPIRED_ON_HEAD = "(HTTP status 400) during Head"


def unseen(path: object) -> CachedsumError:
    return CachedsumError(
        f"The node {platform.node()} cannot see {path}, or it was deleted during the run. "
        "Mount it on every node, and run the same command again."
    )


def is_s3_failure(error: BaseException) -> bool:
    return isinstance(error, OSError) and "AWS Error" in str(error)


def explain(error: BaseException) -> str | None:
    """The cause and the fix of a failure that trying again would not cure, or None for any other failure."""
    text = str(error)
    if isinstance(error, CachedsumError):
        return text
    if isinstance(error, MemoryError) or "out of memory" in text.lower() or "can't allocate memory" in text:
        return (
            "Out of memory. Lower training.batch_size or resources.encoder_batch_tokens, "
            "or raise resources.gpu_per_trial or resources.cpus_per_trial so that fewer trials share a device."
        )
    if not isinstance(error, OSError):
        return None
    if "libomp" in text:
        return "LightGBM needs OpenMP, which macOS lacks. Run `brew install libomp`."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full ({text}). Free some space and run the same command again."
    if any(sign in text for sign in (*_CREDENTIAL_SIGNS, _EXPIRED_ON_HEAD)):
        return (
            f"Storage refused access: the credentials have expired or lack the permission ({text}). "
            "Renew them and run the same command again."
        )
    if error.errno in (errno.EACCES, errno.EROFS):
        return (
            f"No permission ({text}). Grant it, or choose another folder: the key `cache` (--set cache=FOLDER) for "
            "the cache, --out for results, and the variable HF_HOME for language models."
        )
    return None


def without_patient_data(error: BaseException) -> str:
    """An error's type and place. Its message is kept only where the system, and no data, has worded it."""
    if isinstance(error, UnexpectedError):
        return str(error)
    message = "Its message is withheld, as it can hold patient data."
    if isinstance(error, OSError) and error.errno:
        message = os.strerror(error.errno) + (f": {error.filename}" if error.filename else "")
    elif isinstance(error, ImportError) or is_s3_failure(error) or str(error).startswith(_DEVICE_FAILURES):
        message = str(error).partition("\n")[0]
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {PurePath(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}. {message}"


@contextmanager
def messages_withheld() -> Iterator[None]:
    """For work on Ray's workers, since Ray logs and stores whatever they raise. The traceback is kept."""
    try:
        yield
    except Exception as error:
        if explain(error):
            raise
        raise UnexpectedError(without_patient_data(error)).with_traceback(error.__traceback__) from None
