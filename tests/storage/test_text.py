import pytest
import yaml

from cracksys.storage.text import decode_text, format_yaml_error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_decode_text_detects_encoding(encoding):
    text, _ = decode_text("Brücke".encode(encoding))
    assert text == "Brücke"


def test_decode_text_logs_nothing_for_empty_data(caplog):
    assert decode_text(b"") == ("", "utf-8")
    assert not caplog.records


def test_format_yaml_error_gives_line_number_without_line_content():
    with pytest.raises(yaml.YAMLError) as error_info:
        yaml.safe_load("out: results\ntoken: secret: value\n")
    message = format_yaml_error(error_info.value)
    assert message.startswith("line 2 is not valid YAML")
    assert "secret" not in message
