"""The signalling game: one player knows which box holds the reward, and the other chooses."""
