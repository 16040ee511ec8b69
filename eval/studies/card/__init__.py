"""The CARD benchmark: steer along one axis, and ask about another."""
