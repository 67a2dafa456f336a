"""Teaches Schemathesis to send bundles."""

import io
import tarfile

import schemathesis


@schemathesis.serializer("application/gzip")
def bundle(context, value):
    """The generated value becomes the bundle's only document, so that it gets past unpacking."""
    content = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    entry, archive = tarfile.TarInfo("dag.yaml"), io.BytesIO()
    entry.size = len(content)
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()
