"""The taste game: play the card that a judge will prefer, against your own liking."""
