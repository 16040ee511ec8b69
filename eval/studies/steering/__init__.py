"""`relay steer`: what does an edit do to the team, in closed loop?"""
