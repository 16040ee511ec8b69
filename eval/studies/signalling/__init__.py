"""`relay signal`: can an agent send signals in the signalling game, and read them?"""
