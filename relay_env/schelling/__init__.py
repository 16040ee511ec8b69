"""The Schelling game: two players meet on one word, by what both know of each other."""
