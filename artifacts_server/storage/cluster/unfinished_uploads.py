"""Aborting the multipart uploads that dead nodes have left. Their parts are paid for, and are not listed
among a bucket's objects. obstore has no call for that."""

import os
from collections.abc import Iterable
from contextlib import closing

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
                    begun = upload.get("Initiated")
                    if upload["Key"].startswith(own) and begun and begun.timestamp() <= begun_before:
                        s3.abort_multipart_upload(
                            Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )
    except (BotoCoreError, ClientError) as failure:
        raise Unavailable(f"cannot abort the bucket's unfinished uploads: {failure}") from None
