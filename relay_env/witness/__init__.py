"""The witness world: act on what your partner saw, after the evidence is gone."""
