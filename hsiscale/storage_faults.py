"""Plain errors for what disks and buckets do wrong.

obstore's own errors quote the server's answer, in which S3 repeats key ids and session tokens. So
nothing of their text is passed on but a status, an error code or an error number.
"""

import contextlib
import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from obstore.exceptions import BaseError

from hsiscale import buckets
from hsiscale.errors import InputError, StorageError

_FULL = {"ENOSPC", "EDQUOT"}
_PASSING = {"EIO", "ESTALE", "ENOTCONN", "ETIMEDOUT", "EHOSTDOWN", "ENODEV", "EMFILE", "ENOMEM"}
_AGAIN = "run the same command again: it continues where it stopped."
# Windows's numbers for a file that another program has open. 5 is also a plain lack of permission.
_IN_USE = {5, 32, 33}
_PAUSES = (0.01, 0.05, 0.25, 1, 2)

T = TypeVar("T")


def when_free(url: str, action: Callable[[], T]) -> T:
    """Windows replaces no file that is open, and virus scanners open each new one for a moment."""
    for pause in (0, *_PAUSES):
        if pause:
            time.sleep(pause)
        try:
            with explained(url):
                return action()
        except OSError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
    raise StorageError(
        f"{url} is open in another program, or is not yours to change. Close it, and {_AGAIN}"
    )


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    """A fault that may pass becomes a `StorageError`, and obstore's others become built-in ones."""
    try:
        yield
        return
    except BaseError as error:
        text = str(error)
        plain = _of_bucket(url, text) if url.startswith("s3://") else _of_disk(url, text)
    except OSError as error:
        plain = error
        if error.errno is None and isinstance(error, FileNotFoundError) and "Debug" in str(error):
            plain = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    except ValueError as error:
        if not str(error).startswith("Could not parse path"):
            raise
        plain = _bad_name(url)
    # Raised out here, the new error holds no link to the old.
    if isinstance(plain, OSError):
        name = errno.errorcode.get(plain.errno or 0)
        if name in _FULL:
            raise StorageError(f"The disk is full at {url}. Free some space, and {_AGAIN}")
        if name in _PASSING:
            raise StorageError(f"Cannot use {url}: {plain.strerror}. Check the disk, and {_AGAIN}")
    raise plain


def _of_disk(url: str, text: str) -> Exception:
    if found := re.search(r"\(os error (\d+)\)", text):
        number = int(found[1])  # on Windows, the fourth argument takes the place of the first
        return OSError(number, os.strerror(number), url, number)
    if "InvalidPath" in text:
        return _bad_name(url)
    return OSError(f"Cannot use {url}: {text.splitlines()[0]}")


def _bad_name(url: str) -> InputError:
    return InputError(
        f"Cannot use {url!r}: a name may hold no control character or //, nor end in # and a "
        "number. Rename it."
    )


def _of_bucket(url: str, text: str) -> Exception:
    status = "".join(re.findall(r"status code: (\d{3})", text)[:1])
    code = "".join(re.findall(r"<Code>(\w{1,40})</Code>", text)[:1])
    said = code or f"status {status}"
    if code in ("NoSuchBucket", "InvalidBucketName"):
        return InputError(f"The bucket of {url} does not exist. Check its name, or create it.")
    if status == "416":
        return OSError("it has become shorter since it was opened")
    if "Could not parse path" in text or "InvalidPath" in text:
        return _bad_name(url)
    if re.search(r"/latest/(api/token|meta-data)|AssumeRole|/credentials\b", text) and not code:
        return StorageError(f"There are no credentials for {url}. {buckets.HOW_TO_SIGN_IN}")
    if "redirect" in text.lower() or code == "AuthorizationHeaderMalformed":
        return StorageError(f"{url} lies in another region. Set AWS_REGION to the bucket's region.")
    # Credentials expire, so these keep the work done so far too.
    if status in ("400", "401", "403"):
        return StorageError(
            f"S3 refused access to {url} ({said}). Check that the AWS credentials are right and "
            "current, and that they may list, read and write there."
        )
    if status:
        return StorageError(f"S3 failed on {url} ({said}). When it has recovered, {_AGAIN}")
    return StorageError(
        f"Cannot reach {buckets.endpoint() or 'S3'} for {url}. Check the network and "
        f"AWS_ENDPOINT_URL, and {_AGAIN}"
    )
