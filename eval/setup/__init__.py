"""What every study begins with: its options, episodes, team, conditions and folder."""
