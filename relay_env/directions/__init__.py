"""The directions game: a guide names a landmark, and the follower may see another."""
