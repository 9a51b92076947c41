"""Decoding of text files that users supply."""

import yaml


def decode_text(data: bytes) -> tuple[str, str]:
    """Return the text of `data` and its encoding: that of a byte order mark, else UTF-8, else Windows-1252.

    The order is fixed because statistical detectors misidentify short UTF-8 files.
    """
    from bs4 import UnicodeDammit  # Slow to import.

    if not data:  # UnicodeDammit logs a decoding warning for empty input.
        return "", "utf-8"
    decoder = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    return decoder.unicode_markup or "", decoder.original_encoding or "utf-8"


def format_yaml_error(error: Exception) -> str:
    """Return a message for the YAML parsing `error`. PyYAML's own message quotes the line, which may hold a secret."""
    if isinstance(error, yaml.MarkedYAMLError):
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        return f"line {line_number} is not valid YAML: {error.problem}"
    return "not valid YAML: save it as plain text, in lines of `setting: value`"
