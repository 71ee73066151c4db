"""Networks, one file a family. Importing a family registers its sizes."""

from pointsmith.networks import ptv3
from pointsmith.networks.registry import Network, create_model, list_models, resolve_arguments, resolve_name

__all__ = ["Network", "create_model", "list_models", "ptv3", "resolve_arguments", "resolve_name"]
