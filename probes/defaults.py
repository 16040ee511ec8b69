"""How learned subspaces are searched for, unless the caller says otherwise."""

STEPS, RANKS = 24, (1, 4)
