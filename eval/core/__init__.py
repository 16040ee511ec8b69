"""The one experiment under every study: cases, questions, conditions and contrasts."""
