"""From features to logits."""

from torch import nn

from pointsmith.layers.dense import BatchNorm, Linear


def classifier(in_channels: int, num_classes: int) -> nn.Sequential:
    """The head that the Point Transformers put on a cloud's mean feature."""
    layers: list[nn.Module] = []
    for width in (256, 128):
        layers += [Linear(in_channels, width), BatchNorm(width, 1e-5, 0.1), nn.ReLU(), nn.Dropout(0.5)]
        in_channels = width
    return nn.Sequential(*layers, Linear(in_channels, num_classes))
