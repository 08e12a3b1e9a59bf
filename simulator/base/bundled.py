"""Where the data that ships with lhsim lies. No other module knows."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A checkout keeps the data beside the package; a wheel, inside it.
_IN_CHECKOUT = (_PACKAGE.parent / "models" / "gpus").is_dir()
_ROOT = _PACKAGE.parent if _IN_CHECKOUT else _PACKAGE / "_bundled"
_SUFFIXES = (".hlo.gz", ".csv.gz", ".yaml", ".json", ".csv")


def bundled_path(relative: str) -> Path:
    """The file or folder at a path such as "models/gpus"."""
    return _ROOT / relative


@cache
def bundled_files(folder: str) -> dict[str, Path]:
    """The data files of one folder, by name without suffix."""
    return {
        path.name.removesuffix(suffix): path
        for path in sorted(bundled_path(folder).iterdir())
        for suffix in _SUFFIXES
        if path.name.endswith(suffix)
    }


def file_digest(path: Path | str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = hashlib.sha256()
        while chunk := file.read(1 << 16):
            content.update(chunk)
    return content.hexdigest()


def digest_of_files(root: Path, files: Iterable[Path | str]) -> str:
    names = sorted(map(str, filter(os.path.isfile, files)))
    lines = [
        (name.removeprefix(str(root)).replace(os.sep, "/"), file_digest(name)) for name in names
    ]
    return hashlib.sha256(ascii(lines).encode()).hexdigest()


@cache
def product_digest() -> str:
    """Of lhsim's own code and data, alike in a checkout and in a wheel."""
    parts = []
    for root, ending in ((_PACKAGE, ".py"), (_ROOT / "models", ""), (_ROOT / "graphs", "")):
        walk = os.walk(root)
        files = [f"{at}{os.sep}{n}" for at, _, names in walk for n in names if n.endswith(ending)]
        parts.append(digest_of_files(root, files))
    return hashlib.sha256("".join(parts).encode()).hexdigest()
