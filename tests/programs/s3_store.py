"""Run batch jobs on a MinIO server. S3 clients look for other hosts, so run this isolated."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import s3fs

from cwatr.batch import process, run_batch
from cwatr.batch.storage import opened
from tests.batches import (
    MODEL,
    InProcess,
    all_written,
    counts,
    jpeg,
    pictures,
    records,
    table_of,
    tar_of,
)

ADDRESS, SECRET = "127.0.0.1:9000", "hunter2"
scratch = Path(sys.argv[1])
process.Process = InProcess


def batch(inputs, name):
    return run_batch(inputs, scratch / name, model=MODEL, device="cpu", workers=1, threads=1)


for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
os.environ |= {
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "MINIO_ROOT_USER"), "tester"),
    **dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "MINIO_ROOT_PASSWORD"), f"right-{SECRET}"),
    **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER"), "off"),
    "AWS_ENDPOINT_URL": f"http://{ADDRESS}",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HOME": str(scratch),
    "no_proxy": "*",
}
server = subprocess.Popen(["minio", "server", "--quiet", "--address", ADDRESS, scratch / "store"])
while server.poll() is None:
    with suppress(Exception), opened(f"http://{ADDRESS}/minio/health/cluster", 5, retry=False):
        break
    time.sleep(0.1)
s3 = s3fs.S3FileSystem(config_kwargs={"signature_version": "s3v4"})
s3.mkdir("photos")

objects = {"a b+é.jpg": jpeg(0), "d/s.tar": tar_of([1, 2]), "t.parquet": table_of([3])}
s3.pipe({f"photos/{name}": data for name, data in (objects | {"n.zip": b"PK"}).items()})
summary = batch("s3://photos", "out")
assert (counts(summary), summary.passed_over) == ((4, 0, 0), 1), summary
s3.pipe("photos/d/s.tar", tar_of([5]))
assert counts(batch(["s3://photos/*.jpg", "s3://photos/d/"], "out")) == (1, 1, 0)
expected = {"a b+é.jpg": 0, "d/s.tar::0.jpg": 5, "t.parquet::0": 3}
assert pictures(scratch / "out", "s3://photos") == expected

for seconds, done in ((100, (3, 0, 0)), (200, (0, 3, 0))):
    assert counts(batch([s3.sign(f"photos/{x}", seconds) for x in objects], "signed")) == done
assert "X-Amz" not in all_written(scratch / "signed")

assert batch("s3://photos/none.jpg", "missing").errors == 1
assert "no such file" in records(scratch / "missing")[0]["error"]

s3.clear_instance_cache()
os.environ["AWS_SECRET_ACCESS_KEY"] = f"wrong-{SECRET}"
batch(["s3://photos/d", "s3://photos/*.jpg", *(f"s3://photos/{x}" for x in objects)], "refused")
assert ["SignatureDoesNotMatch" in x["error"] for x in records(scratch / "refused")] == 5 * [True]
assert SECRET not in all_written(scratch / "refused")
server.kill()
