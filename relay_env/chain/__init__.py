"""Relay Chain: two holders work the levers of two gates, and a traveller passes both."""
