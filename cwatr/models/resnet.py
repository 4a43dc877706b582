"""A frozen ResNet as the backbone, for the distinctive-attribute paper's features."""

import hashlib
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from transformers import ResNetConfig, ResNetModel

from cwatr.models.backbone import normalize
from cwatr.models.config import BackboneConfig
from cwatr.runtime.errors import ModelError


class ResNet(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.resnet = ResNetModel(
            ResNetConfig(
                depths=list(config.stages),
                hidden_sizes=[config.width >> shift for shift in (3, 2, 1, 0)],
                layer_type="bottleneck" if config.width > 512 else "basic",
            )
        )
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [B, side, side, 3] -> [B, 1 + grid², width], with pool5 as the class token."""
        cells = self.resnet(normalize(pixels)).last_hidden_state.flatten(2).transpose(1, 2)
        return torch.cat([cells.mean(1, keepdim=True), cells], dim=1)


def describe(repository: str) -> BackboneConfig:
    """A ResNet on the hub, pinned to the revision and checksum that it has now."""
    try:
        file = Path(hf_hub_download(repository, "model.safetensors"))
        published, _ = ResNetConfig.get_config_dict(repository, revision=file.parent.name)
    except Exception as error:  # the client raises its own, the HTTP library's and the OS's
        raise ModelError(
            f"cannot download {repository} ({type(error).__name__}): name another ResNet, "
            "such as microsoft/resnet-50, with --backbone"
        ) from error
    if published.get("model_type") != "resnet":
        raise ModelError(f"{repository} is not a ResNet in transformers' format")
    return BackboneConfig(
        repository,
        revision=file.parent.name,
        sha256=hashlib.sha256(file.read_bytes()).hexdigest(),
        width=published["hidden_sizes"][-1],
        patch=32,
        grid=7,
        taps=(len(published["depths"]),),
        stages=tuple(published["depths"]),
    )
