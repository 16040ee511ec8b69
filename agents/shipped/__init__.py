"""The adapters that load by name. Each has its card, README.md, beside it."""

from pathlib import Path
from typing import NamedTuple

ROLE = "holder_0"  # the only one that they were taught
TUNED, TUNED_WITNESS = "tuned", "tuned-witness"


class Shipped(NamedTuple):
    """The `folder` of an adapter, and the `world` that it was tuned in."""

    folder: Path
    world: str


SHIPPED = {
    TUNED: Shipped(Path(__file__).parent, "chain"),
    TUNED_WITNESS: Shipped(Path(__file__).with_name("witness"), "witness"),
}
