"""`relay probe`: can a label be read from an agent's sites?"""
