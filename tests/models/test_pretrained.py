import os
import subprocess
import sys

import pytest
import torch

from cracksys.errors import UsageError
from cracksys.models.classifier import VGG16_BLOCKS, WindowClassifier
from cracksys.models.pretrained import load_imagenet_weights, transfer_imagenet_weights
from cracksys.models.segmenter import CrackSegmenter


@pytest.fixture(scope="module")
def resnet():
    import torchvision

    return torchvision.models.resnet18().eval()


def test_transfer_imagenet_weights_makes_segmenter_encoder_equal_resnet_18(resnet):
    network, inputs = CrackSegmenter(1).eval(), torch.randn(1, 3, 64, 64)
    transfer_imagenet_weights(network, "fast", resnet.state_dict())
    features = network.layer3(network.layer2(network.layer1(resnet.maxpool(network.stem(inputs).relu()))))
    first_three_stages = torch.nn.Sequential(*list(resnet.children())[:7])
    torch.testing.assert_close(features, first_three_stages(inputs))


def test_transfer_imagenet_weights_raises_usage_error_when_weights_are_of_other_network(resnet):
    network = WindowClassifier(VGG16_BLOCKS, input_px=32, head_units=4, class_count=2, use_batch_norm=True)
    with pytest.raises(UsageError, match="vgg16"):
        transfer_imagenet_weights(network, "paper", resnet.state_dict())


def test_load_imagenet_weights_rejects_pickle_file(tmp_path):
    torch.save({"conv1.weight": torch.zeros(1)}, tmp_path / "weights.pt")
    with pytest.raises(UsageError, match="not a safetensors file"):
        load_imagenet_weights("fast", str(tmp_path / "weights.pt"))


def test_load_imagenet_weights_names_file_option_when_hub_is_offline(tmp_path):
    # A subprocess, because huggingface_hub reads its environment variables on import.
    program = "from cracksys.models.pretrained import load_imagenet_weights; load_imagenet_weights('fast', None)"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "UsageError: cannot download" in process.stderr
    assert "--imagenet-weights FILE" in process.stderr
