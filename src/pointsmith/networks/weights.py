"""Loading weights, with a mismatch explained in one line."""

from collections.abc import Mapping

from torch import Tensor, nn

from pointsmith.errors import PointsmithError


def load_strictly(network: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    expected = network.state_dict()
    faults = [f"it lacks {key}" for key in expected if key not in weights]
    faults += [f"it has an extra {key}" for key in weights if key not in expected]
    faults += [
        f"its {key} is {tuple(weights[key].shape)}, not {tuple(value.shape)}"
        for key, value in expected.items()
        if key in weights and weights[key].shape != value.shape
    ]
    if faults:
        more = f", and {len(faults) - 1} more tensors differ" if len(faults) > 1 else ""
        raise PointsmithError(f"{source} does not fit its architecture: {faults[0]}{more}.")
    network.load_state_dict(weights)
