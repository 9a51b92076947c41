"""Job files: YAML that names a command and gives its settings."""

import os
import re
from typing import Any

import yaml

from cracksys.errors import UsageError
from cracksys.settings import COMMAND_SETTINGS
from cracksys.storage.locations import read_file
from cracksys.storage.text import decode_text, format_yaml_error

JOB_COMMANDS = [command for command in COMMAND_SETTINGS if command not in ("submit", "run", "demo")]
MAX_JOB_FILE_BYTES = 1 << 20
YAML_NULLS = ("", "~", "null")


def read_job_file(location: str) -> tuple[str, dict[str, Any]]:
    """Return the command of the job file at `location`, and the validated values of the settings that it sets.

    `${NAME}` in a value is replaced with that environment variable.
    """
    data = read_file(location)
    try:
        if len(data) > MAX_JOB_FILE_BYTES:
            raise UsageError(f"the file exceeds the limit of {MAX_JOB_FILE_BYTES:,} bytes for a job file")
        text, _ = decode_text(data)
        values = _parse_values(text)
        command = str(values.pop("job", "")).strip().lower()
        if command not in JOB_COMMANDS:
            raise UsageError(f"expected a line `job: NAME`, where NAME is one of {', '.join(JOB_COMMANDS)}")
        settings = COMMAND_SETTINGS[command].from_values(**values)
    except UsageError as error:
        raise UsageError(f"{location}: {error}") from None
    return command, settings.model_dump(mode="json", exclude_unset=True)


def _parse_values(text: str) -> dict[str, str | list[str]]:
    """Return the values in `text` by setting name, without those that are null.

    Values stay strings until the settings convert them, because YAML would read `no` as false and `010` as 8.
    """
    values: dict[str, str | list[str]] = {}
    seen_names = set()
    for key_node, value_node in _parse_mapping(text).value:
        name = re.sub(r"[\s-]+", "_", _read_scalar(key_node).strip("- ").lower())
        if name in seen_names:
            raise UsageError(f"line {key_node.start_mark.line + 1} sets '{name}' a second time")
        seen_names.add(name)
        if isinstance(value_node, yaml.SequenceNode):
            values[name] = [_read_scalar(item_node) for item_node in value_node.value]
        elif not _is_null(value_node):
            values[name] = _read_scalar(value_node)
    return values


def _parse_mapping(text: str) -> yaml.MappingNode:
    """Return the only YAML document in `text`. Tabs and non-breaking spaces count as spaces."""
    normalized_text = text.expandtabs(2).replace("\xa0", " ")
    try:
        documents = [node for node in yaml.compose_all(normalized_text, yaml.BaseLoader) if node.value]
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(format_yaml_error(error)) from None
    if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
        raise UsageError("expected one job, as lines of `setting: value`")
    return documents[0]


def _is_null(node: yaml.Node) -> bool:
    """Return whether `node` is one of YAML_NULLS without quotes."""
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in YAML_NULLS


def _read_scalar(node: yaml.Node) -> str:
    """Return the text of `node`, with environment variables expanded."""
    line_number = node.start_mark.line + 1
    if not isinstance(node, yaml.ScalarNode):
        raise UsageError(
            f"line {line_number} has a nested value: write `setting: value`, and quote a value that starts with {{"
        )
    if re.fullmatch("[“‘„].*[”’“]", node.value):
        raise UsageError(f"line {line_number} has typographic quotes: use ASCII quotes")

    def expand_variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"line {line_number} uses the environment variable {match[1]}, which is not set")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", expand_variable, node.value.strip())
