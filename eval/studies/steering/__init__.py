"""`relay steer` and `relay demo`: what does an edit do to the team, in closed loop?"""
