"""The T-maze: a first-person memory task with two or three arms."""
