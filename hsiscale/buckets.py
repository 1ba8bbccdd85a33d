"""Connecting to S3, with the endpoint, region and credentials of the usual AWS_* variables."""

import functools
import os
import re
from datetime import timedelta

from obstore.store import S3Store

from hsiscale.errors import InputError, StorageError

_ATTEMPTS = 12
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_")
# obstore panics on these where it builds a request. Each has what it must look like, and the cure.
_FORMS = {
    _ENDPOINTS: (r"https?://[\w.:\[\]-]+(/[\w./-]*)?", "an address such as https://host:9000"),
    ("AWS_REGION", "AWS_DEFAULT_REGION"): (r"[\w-]+", "a region such as eu-west-1"),
    ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"): (r"[ -~]*", "one line, with no line ending"),
    ("AWS_MAX_ATTEMPTS",): (r"[1-9]\d{0,3}", "a whole number from 1 to 9999"),
}
HOW_TO_SIGN_IN = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the machine a role."


def open_bucket(name: str) -> S3Store:
    """One client serves a bucket for as long as the variables stay the same."""
    return _client(name, tuple((key, os.environ[key]) for key in os.environ if key[:4] == "AWS_"))


def endpoint() -> str | None:
    return next(filter(None, map(os.environ.get, _ENDPOINTS)), None)


@functools.lru_cache(maxsize=32)
def _client(bucket: str, variables: tuple[tuple[str, str], ...]) -> S3Store:
    settings = dict(variables)
    for names, (form, cure) in _FORMS.items():
        for name in names:
            if name in settings and not re.fullmatch(form, settings[name], re.ASCII):
                raise InputError(f"{name} cannot be used to reach s3://{bucket}. Set it to {cure}.")
    if ("AWS_ACCESS_KEY_ID" in settings) != ("AWS_SECRET_ACCESS_KEY" in settings):
        raise InputError(
            "Only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set. Set both."
        )
    given = any(name.startswith(_CREDENTIALS) for name in settings)
    unsigned, no_role = (
        settings.get(name, "").lower() == "true"
        for name in ("AWS_SKIP_SIGNATURE", "AWS_EC2_METADATA_DISABLED")
    )
    if settings.get("AWS_PROFILE") and not (given or unsigned):  # a role would be someone else
        raise InputError(
            f"AWS_PROFILE is set, but profiles are not read, so s3://{bucket} cannot be opened. "
            "Set the variables that `aws configure export-credentials --format env` prints, or "
            "unset it to use the machine's role."
        )
    if no_role and not (given or unsigned):  # obstore would ask the metadata address regardless
        raise StorageError(f"There are no credentials for s3://{bucket}. {HOW_TO_SIGN_IN}")
    return S3Store(
        bucket,
        client_options={
            "allow_http": (endpoint() or "").startswith("http://"),
            # A slow link may take its time, as long as bytes keep coming.
            "timeout": timedelta(minutes=15),
            "read_timeout": timedelta(minutes=1),
        },
        retry_config={
            "max_retries": int(settings.get("AWS_MAX_ATTEMPTS", _ATTEMPTS)) - 1,
            "retry_timeout": timedelta(minutes=3),
            "backoff": {
                "init_backoff": timedelta(milliseconds=250),
                "max_backoff": timedelta(seconds=10),
                "base": 3,
            },
        },
    )
