"""`relay rollout` and `relay play`, and the report of any run of episodes."""
