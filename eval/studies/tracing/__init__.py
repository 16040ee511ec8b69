"""`relay trace`: the route from a belief to the action."""
