"""What a file holds: its bytes, its text, and the name of its format if that cannot be read."""

import gzip
import re
import zlib
from pathlib import Path
from unicodedata import normalize

from population_trainer.core.errors import refuse

MAX_BYTES = 256_000_000
#: What Excel calls CSV UTF-8, Unicode text, and plain CSV.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
#: How a file starts, for the formats that datasets come in and gatelab does not read.
OTHER_FORMATS = {
    "a LIBSVM file": rb"(#.*\n)*[-+.,\d]+( +(qid|\d+):[-+.\deE]+)* +\d+:[-+.\deE]+ *(#|\r|\n|$)",
    "JSON": rb'\s*(\{\s*"|\[\s*[\[{])',
    "XML or HTML": rb"\s*<(\?xml|!(?i:doctype)|html|table)",
    "a Parquet file": rb"PAR1",
    "an Arrow or Feather file": rb"ARROW1",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d",
    "an R data file": rb"RDX\d|X\n\0",
    "an SPSS file": rb"\$FL[23]",
    "a Stata file": rb"<stata_dta>",
    "an SQLite database": rb"SQLite format",
    "a PDF": rb"%PDF-",
    "a compressed archive": rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|\x1f[\x8b\x9d]",
}
SAVE_AS_CSV = "Save the table as CSV, with a line for each row."


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise refuse("data.path", path, f"there is no file at {path.absolute()}. Check the path.")
        opened = gzip.open if path.suffix.lower() == ".gz" else open
        with opened(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise refuse("data.path", path, f"cannot read it: {reason}.") from None
    if len(content) > MAX_BYTES:
        raise refuse("data.path", path, f"use a file of at most {MAX_BYTES // 10**6} MB.")
    return content


def text_of(path: Path, content: bytes) -> str:
    """With \\n for every kind of line end, and one spelling of each accented letter."""
    from charset_normalizer import from_bytes  # here, since most runs read no file

    for name, start in OTHER_FORMATS.items():
        if re.match(start, content):
            raise refuse("data.path", path, f"this is {name}, which gatelab does not read. {SAVE_AS_CSV}")
    # The library would reject text that looks unlike prose, as a table of symbols does.
    text = from_bytes(content, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False).best()
    if text is None or "\0" in str(text):
        raise refuse("data.path", path, f"this is not text in UTF-8, UTF-16 or Windows-1252. {SAVE_AS_CSV}")
    return normalize("NFC", str(text)).replace("\r\n", "\n").replace("\r", "\n")
