import pytest

from cracksys.errors import UsageError
from cracksys.models.bundle import ModelBundle
from cracksys.models.weights import load_network


def test_load_network_raises_usage_error_when_weights_are_of_other_architecture():
    model = ModelBundle.load()
    cifar_card = model.card.model_copy(update={"architecture": "cifar", "input_px": 32})
    with pytest.raises(UsageError, match="cifar network"):
        load_network(cifar_card, model.weights)
