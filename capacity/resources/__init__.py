"""Exact quantities and the arithmetic on them."""

from capacity.resources.amounts import Resources
from capacity.resources.quantity import QuantityError, parse_quantity

__all__ = ["QuantityError", "Resources", "parse_quantity"]
