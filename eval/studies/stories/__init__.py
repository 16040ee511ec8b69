"""`relay stories` and `relay train stories`: any language model, on paired stories."""
