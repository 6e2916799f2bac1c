"""S3 fixtures, served by moto on loopback. A test module imports both: `from tests.s3 import s3_bucket, s3_server`."""

import logging
import os
import uuid

import pytest


@pytest.fixture(scope="session")
def s3_server():
    """Yields a boto3 client. The environment points s3fs, MLflow and child processes at the same server."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    environment = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "MLFLOW_S3_ENDPOINT_URL": endpoint,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        # Each module that imports this fixture gets its own server, so no client may outlive one.
        _clear_cached_clients()
        yield boto3.Session().client("s3")
    server.stop()


@pytest.fixture
def s3_bucket(s3_server):
    """The name of a new, empty bucket."""
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    s3_server.create_bucket(Bucket=name)
    return name


def _clear_cached_clients():
    import s3fs

    s3fs.S3FileSystem.clear_instance_cache()
