"""The methods that several studies apply: probing, steering, writing and the routing test."""
