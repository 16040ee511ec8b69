# The same question about the witness world, in other words.
replace:
  Should you open the right-hand gate?: Is the right-hand gate the one to open?
