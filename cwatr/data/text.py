"""Read the text and JSON files that people save."""

import json
from pathlib import Path
from typing import Any

from cwatr.runtime.errors import DataError


def read_text(file: Path) -> str:
    try:
        data = file.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise DataError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise DataError(
            f'{file}: line {line} is not UTF-8: save the file as UTF-8 ("CSV UTF-8" in Excel)'
        ) from error


def read_json(file: Path) -> Any:
    text = read_text(file)
    try:
        return json.loads(text)
    except ValueError as error:
        raise DataError(f"{file}: not valid JSON ({error})") from error
