"""The names that `import cracksys` provides, and the libraries that it loads."""

import inspect
import pkgutil
import subprocess
import sys

import pytest

import cracksys
from cracksys.settings import COMMAND_SETTINGS


@pytest.mark.parametrize("arguments", [["-c", "import cracksys"], ["-m", "cracksys", "--help"]], ids=["import", "help"])
def test_startup_loads_no_slow_library(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    module_names = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "cracksys" in module_names
    assert not module_names & {"numpy", "ray", "torch"}


@pytest.mark.parametrize("name", cracksys.__all__)
def test_package_exports_name(name):
    assert getattr(cracksys, name).__name__ == name
    assert name in dir(cracksys)


def test_getattr_raises_attribute_error_for_unknown_name():
    with pytest.raises(AttributeError, match="Predictor"):
        _ = cracksys.Predictor


@pytest.mark.parametrize("command", COMMAND_SETTINGS)
def test_command_function_takes_settings_fields(command):
    parameters = inspect.signature(getattr(cracksys, command)).parameters
    assert parameters.keys() - {"settings"} <= COMMAND_SETTINGS[command].model_fields.keys()


def test_no_top_level_module_is_named_after_command():
    """Importing such a module would replace the command's function as an attribute of the package."""
    assert not {module.name for module in pkgutil.iter_modules(cracksys.__path__)} & COMMAND_SETTINGS.keys()
