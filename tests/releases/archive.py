"""A release's stored files, as one archive that names no folder of the machine that made it."""

import contextlib
import io
import lzma
import re
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa

HERE = Path(__file__).resolve().parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/interface.json"))
ARCHIVE = "stored.tar.xz"

# Stands in records and flagfiles for the folder that the archive is unpacked in.
_ROOT = b"@ROOT@"
_TEXT = (".json", ".flags", ".csv")
_ZSTANDARD = re.compile(rb"\x28\xb5\x2f\xfd")
_MACHINE_PATH = re.compile(rb"(?<![\w.@-])/(?:work|tmp|root|home|Users|var|opt|usr|mnt)/[\w./-]*")


def make_probes_relative(root):
    """Later runs hash these files, so they can't change on unpacking. Their size stays the same."""
    for path in root.rglob("*.safetensors"):
        content = path.read_bytes()
        length = int.from_bytes(content[:8], "little")
        header = content[8 : 8 + length].replace(bytes(root) + b"/", b"")
        path.write_bytes(content[:8] + header.ljust(length) + content[8 + length :])


def pack(root):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            content = path.read_bytes()
            if path.suffix in _TEXT:
                content = content.replace(bytes(root), _ROOT)
            elif path.name == "commit_success.txt":
                # Orbax notes the scratch folder that it wrote to.
                content = re.sub(rb"/\S*/", b"", content)
            member = tarfile.TarInfo(path.relative_to(root).as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return lzma.compress(packed.getvalue())


def members(packed):
    with tarfile.open(fileobj=io.BytesIO(lzma.decompress(packed))) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def unpack(release, root):
    for name, content in members((HERE / release / ARCHIVE).read_bytes()).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.replace(_ROOT, bytes(root)) if path.suffix in _TEXT else content)


def machine_paths(content):
    """Also those inside NumPy's archives, and inside the Zstandard frames that Orbax writes."""
    found = _MACHINE_PATH.findall(content)
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            found += [p for name in archive.namelist() for p in machine_paths(archive.read(name))]
    for frame in _ZSTANDARD.finditer(content):
        found += machine_paths(_decompressed(content[frame.start() :]))
    return found


def _decompressed(frame):
    """A byte at a time, since other bytes follow the frame and reading into them is an error."""
    stream, content = pa.CompressedInputStream(pa.BufferReader(frame), "zstd"), bytearray()
    with contextlib.suppress(OSError):
        while byte := stream.read(1):
            content += byte
    return bytes(content)
