"""Detection of truncated files, for readers that would silently return partial data."""

import re
from pathlib import Path

from gnocli.errors import InputError


def create_unsupported_error(path: Path, feature: str) -> InputError:
    """Return the error for an intact file with a `feature` that gno cannot read."""
    return InputError(f"{path}: is not supported, because {feature}; export it again, or as .vtu")


def read_head(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def read_ascii_head(path: Path) -> str:
    """Return the first lines. ASCII text is equal in every encoding, without the BOM and NUL bytes."""
    head = read_head(path, 16_384).lstrip(b"\xef\xbb\xbf\xfe\xff").replace(b"\0", b"")
    return re.sub(r"\r\n?", "\n", head.decode("latin-1"))


def read_tail(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, 2) - size, 0))
        return file.read()


def is_initial_openfoam_export(path: Path) -> bool:
    """foamToVTK states the time in a comment at the start of each XML file."""
    return re.search(rb"^<!--[^>]* time='0'", read_head(path), re.M) is not None


def require_ending(path: Path, ending: bytes) -> None:
    """Raise a ValueError unless the last non-blank bytes match the regular expression `ending`."""
    if not re.search(rb"(?:%s)\Z" % ending, read_tail(path).rstrip(b"\0 \t\r\n"), re.S | re.I):
        raise ValueError("it ends early")


def require_complete_netcdf(path: Path) -> None:
    """The netCDF library reads zeros past the end of a classic file. SciPy's memory map detects
    truncation.
    """
    if read_head(path, 4) not in (b"CDF\x01", b"CDF\x02"):
        return
    from scipy.io import netcdf_file

    try:
        with path.open("rb") as file:
            netcdf_file(file, mmap=True).close()
    except (ValueError, IndexError):
        raise ValueError("it ends early") from None
