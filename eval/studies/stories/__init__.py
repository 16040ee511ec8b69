"""`relay stories`: any language model, on paired stories or on unpaired questions."""
