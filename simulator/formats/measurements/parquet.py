"""A Parquet file as a table of text, so that it reads as its CSV would."""

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.formats.tables import Table

MAGIC = b"PAR1"


def parse_parquet(data: bytes, path: PathLike) -> Table:
    """A row's number stands for its line."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError("reading Parquet needs pyarrow: pip install pyarrow", path) from None
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        about = file.metadata
        size_bytes = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        if (
            about.num_rows > limits.MAX_TABLE_ROWS
            or about.num_rows * about.num_columns > limits.MAX_TABLE_CELLS
            or size_bytes > limits.MAX_DECOMPRESSED_BYTES
        ):
            most = f"{limits.MAX_TABLE_ROWS:,} rows, {limits.MAX_TABLE_CELLS:,} cells or 1 GiB"
            raise InputError(f"the table is over the limit of {most}. Split it.", path)
        content = file.read(use_threads=False)
        columns = [column.to_pylist() for column in content.columns]
        names = list(content.column_names)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise InputError("the Parquet data is truncated or damaged. Copy it again.", path) from None
    rows = (
        ["" if cell is None else str(cell) for cell in row] for row in zip(*columns, strict=True)
    )
    return Table(path, 0, names, list(enumerate(rows, 1)))
