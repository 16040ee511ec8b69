"""Any Gymnasium or PettingZoo env with discrete actions, as a World."""
