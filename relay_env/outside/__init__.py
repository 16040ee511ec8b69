"""Any Gymnasium or PettingZoo env whose actions can be listed, as a World."""
