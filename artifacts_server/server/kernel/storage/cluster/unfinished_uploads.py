"""Aborting the multipart uploads that dead nodes have left. Their parts are paid for, and are not listed
among a bucket's objects. obstore has no call for that."""

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from artifacts_server.errors import Unavailable


def abort(url: str, endpoint: str, folders: Iterable[str], begun_before: float) -> None:
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    config = Config(
        connect_timeout=3, read_timeout=30, s3={"addressing_style": "path" if endpoint else "auto"}
    )
    options = {
        "endpoint_url": endpoint or None,
        "region_name": os.environ.get("AWS_REGION"),
        "config": config,
    }
    own = tuple(f"{prefix.strip('/')}/{folder}/".lstrip("/") for folder in folders)
    try:
        with closing(botocore.session.get_session().create_client("s3", **options)) as s3:
            for page in s3.get_paginator("list_multipart_uploads").paginate(
                Bucket=bucket, Prefix=prefix.strip("/")
            ):
                for upload in page.get("Uploads", ()):
                    named = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                    if upload["Key"].startswith(own) and _begun_at(s3, upload, named) <= begun_before:
                        s3.abort_multipart_upload(**named)
    except (BotoCoreError, ClientError) as failure:
        raise Unavailable(f"cannot abort the bucket's unfinished uploads: {failure}") from None


def _begun_at(s3: Any, upload: Mapping[str, Any], named: Mapping[str, str]) -> float:
    """Some services give only the parts' times. An upload with no part costs nothing."""
    if "Initiated" in upload:
        return float(upload["Initiated"].timestamp())
    return min(
        (part["LastModified"].timestamp() for part in s3.list_parts(**named).get("Parts", ())),
        default=math.inf,
    )
