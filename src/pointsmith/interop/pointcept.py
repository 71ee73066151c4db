"""Pointcept's PTv3 configurations and weights."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pointsmith.errors import PointsmithError
from pointsmith.networks import Network, create_model
from pointsmith.networks.weights import load_strictly

_TASKS = {"DefaultSegmentorV2": "segmentation", "DefaultClassifier": "classification"}

# Options that no released single-data-set model changes, with the value that they have there.
_FIXED = {"pre_norm": True, "attn_drop": 0.0, "proj_drop": 0.0, "pdnorm_bn": False, "pdnorm_ln": False}

_OPTIONS = {
    "order": "curves",
    "stride": "strides",
    "enc_num_head": "heads",
    "dec_num_head": "dec_heads",
    "enc_patch_size": "patch_sizes",
    "shuffle_orders": "shuffle_curves",
    "enable_rpe": "relative_bias",
    "mlp_ratio": "mlp_ratio",
    "qkv_bias": "qkv_bias",
    "qk_scale": "qk_scale",
    "drop_path": "drop_path",
    "in_channels": "in_channels",
    "enc_channels": "channels",
    "enc_depths": "depths",
    "dec_channels": "dec_channels",
    "dec_depths": "dec_depths",
}

# Applied in turn to each key.
_RENAMES = (
    (r"^(module\.)?(backbone\.)?", ""),
    (r"^(seg|cls)_head", "head"),
    (r"^embedding\.", ""),
    (r"^(enc|dec)\.(enc|dec)(\d+)", r"unet.\1oder.\3"),
    (r"block(\d+)", r"blocks.\1"),
    (r"cpe\.0", "position.conv"),
    (r"cpe\.1", "position.linear"),
    (r"cpe\.2", "position.norm"),
    (r"norm1\.0", "attention.norm"),
    (r"attn\.rpe\.rpe_table", "attention.bias.table"),
    (r"attn\.", "attention."),
    (r"norm2\.0", "mlp.norm"),
    (r"mlp\.0", "mlp"),
    (r"down\.proj", "down.linear"),
    (r"down\.norm\.0", "down.norm"),
    (r"up\.proj_skip", "up.skip"),
    (r"up\.proj", "up.coarse"),
    (r"(skip|coarse)\.0", r"\1.linear"),
    (r"(skip|coarse)\.1", r"\1.norm"),
)


def from_pointcept(config: Mapping[str, Any], state_dict: Mapping[str, Tensor], version: str = "1.5.1") -> Network:
    """A network in eval mode that computes what Pointcept's does on one cloud at a time.

    Args:
        config: Pointcept's `model` dictionary. Widths and depths that it lacks are read from the weights.
        version: The release that the weights were trained with. They load into any, and work only in their
            own. The authors' released weights are from 1.5.1.
    """
    backbone = config.get("backbone", {})
    if config.get("type") not in _TASKS or backbone.get("type") != "PT-v3m1":
        kinds = f"{config.get('type')} on {backbone.get('type')}"
        raise PointsmithError(f"cannot import {kinds}: only {' and '.join(_TASKS)} on PT-v3m1 are supported.")
    for option, released in _FIXED.items():
        if backbone.get(option, released) != released:
            raise PointsmithError(f"{option}={backbone[option]} is not supported: only {option}={released} is.")

    weights = {_rename(key): _relayout(value) for key, value in state_dict.items()}
    # Pointcept's own defaults, where they are not the paper's.
    arguments = {"curves": ("z", "z-trans"), "patch_sizes": (48,) * 5} | _read_shapes(weights)
    arguments |= {ours: backbone[theirs] for theirs, ours in _OPTIONS.items() if theirs in backbone}
    if isinstance(arguments["curves"], str):
        arguments["curves"] = (arguments["curves"],)
    if backbone.get("cls_mode") or backbone.get("enc_mode"):
        arguments["dec_depths"] = ()
    encoder_patches = list(arguments["patch_sizes"][:-1])
    differ = arguments["dec_depths"] and list(backbone.get("dec_patch_size", encoder_patches)) != encoder_patches
    # With flash attention, the authors' decoder reuses the encoder's patches whatever it is told.
    if differ and not backbone.get("enable_flash", True):
        raise PointsmithError("dec_patch_size must equal enc_patch_size when enable_flash is off.")

    network = create_model("ptv3-base", task=_TASKS[config["type"]], **arguments, **_behaviour(version))
    load_strictly(network, weights, "the state dict")
    return network.eval()


def _behaviour(version: str) -> dict[str, Any]:
    found = re.fullmatch(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version)
    if not found and version not in ("main", "current"):
        raise PointsmithError(f"version must be a Pointcept release such as '1.5.1', or 'main', not {version!r}.")
    release = tuple(map(int, found.groups("0"))) if found else (1, 6, 0)
    return {
        "stale": ("mlp", "skip") if release <= (1, 5, 1) else ("skip",),
        "depth_rule": "max" if release < (1, 6, 0) else "max+1",
    }


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key, count=1)
    return key


def _relayout(value: Tensor) -> Tensor:
    """Convolution kernels go from (out, x, y, z, in) to (taps, in, out)."""
    return value.flatten(1, 3).permute(1, 2, 0) if value.ndim == 5 else value


def _read_shapes(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    def stages(side: str, first: str) -> tuple[list[int], list[int]]:
        widths: list[int] = []
        depths = []
        while (prefix := f"unet.{side}.{len(widths)}") and any(key.startswith(f"{prefix}.") for key in weights):
            widths.append(len(weights.get(f"{prefix}.{first}.norm.weight", weights["stem.norm.weight"])))
            depths.append(sum(bool(re.fullmatch(rf"{prefix}\.blocks\.\d+\.mlp\.fc1\.weight", key)) for key in weights))
        return widths, depths

    last_layer = weights.get("head.weight", weights.get("head.8.weight"))
    if last_layer is None or not {"stem.conv.weight", "stem.norm.weight"} <= weights.keys():
        raise PointsmithError("the state dict has no PTv3 stem or no head: pass a checkpoint's 'state_dict' entry.")
    (channels, depths), (dec_channels, dec_depths) = stages("encoder", "down"), stages("decoder", "up.skip")
    return {
        "in_channels": weights["stem.conv.weight"].shape[1],
        "num_classes": len(last_layer),
        "channels": channels,
        "depths": depths,
        "dec_channels": dec_channels,
        "dec_depths": dec_depths,
    }
