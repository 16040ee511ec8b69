"""The recall variant of Relay Chain: see the traveller go, and answer a bell from memory."""
