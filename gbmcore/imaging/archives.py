"""Reading the members of a ZIP file within the limits on their count and their unpacked size."""

import zipfile
from pathlib import PurePosixPath

from gbmcore.errors import InvalidFileError
from gbmcore.limits import MAX_ARCHIVE_FILES

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an archive without members


def list_members(archive: zipfile.ZipFile, *, max_total_mb: int) -> list[zipfile.ZipInfo]:
    """Return the non-hidden files of `archive`, or raise InvalidFileError if they exceed a limit."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir()
        and not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(member.filename).parts)
    ]
    if len(members) > MAX_ARCHIVE_FILES or sum(member.file_size for member in members) > max_total_mb * 2**20:
        raise InvalidFileError(
            f"The ZIP file holds more than {MAX_ARCHIVE_FILES:,} files or {max_total_mb:,} MB. Split it.",
            code="archive_too_large",
        )
    return members


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Return the content of `member`, unpacking no more than the size that its header declares."""
    # zipfile bounds the decompressor's output only for Deflate, and only if read() is given a size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise InvalidFileError(
            "The ZIP file has a password or an unusual compression. Unpack it first.",
            code="unsupported_archive",
        )
    with archive.open(member) as file:
        return file.read(member.file_size + 1)
