"""How an entity's rows fall into the blocks in which bands and extremes are stored."""

from oddwatch.detect.rows import Ints

BLOCK = 64  # rows
FAN = 4  # blocks of extremes that make up one of the next size


def block_of[Positions: (int, Ints)](
    entity_id: int | Positions, position: Positions, size: int = BLOCK
) -> Positions:
    """The id shifts the blocks, so that a fleet does not fill them all in the same batch."""
    return (position + entity_id) // size


def block_start(entity_id: int, block: int, size: int = BLOCK) -> int:
    return block * size - entity_id
