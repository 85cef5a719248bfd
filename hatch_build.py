"""Build hook that derives the distribution's entry points from registry.toml."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class RegistryHook(MetadataHookInterface):
    """Metadata hook that publishes each table of registry.toml as an entry-point group."""

    def update(self, metadata: dict[str, Any]) -> None:
        """Set `metadata["entry-points"]`, with the group `covary.<kind>` for each plugin kind."""
        registry = tomllib.loads(Path(self.root, "registry.toml").read_text(encoding="utf-8"))
        metadata["entry-points"] = {f"covary.{kind}": names for kind, names in registry.items()}
