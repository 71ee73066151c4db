import json

from pointsmith.cli.options import Json
from pointsmith.cli.terminal import print_table


def models(as_json: Json = False) -> None:
    """List the architectures that can be trained, and the models that are built in."""
    from pointsmith.inference.record import BUILT_IN, describe_model
    from pointsmith.networks import create_model, list_models

    sizes = {
        name: sum(weight.numel() for weight in create_model(name, in_channels=6, num_classes=20).parameters())
        for name in list_models()
    }
    trained = [{"name": name} | describe_model(name) for name in BUILT_IN]
    if as_json:
        architectures = [{"name": name, "parameters": size} for name, size in sizes.items()]
        print(json.dumps({"architectures": architectures, "models": trained}))
        return
    print_table(
        [("architecture", "parameters"), *((name, f"{size / 1e6:.1f} M") for name, size in sizes.items())], "<>"
    )
    print()
    rows = [(model["name"], model["architecture"], model["description"]) for model in trained]
    print_table([("model", "architecture", "what it does"), *rows], "<<<")
