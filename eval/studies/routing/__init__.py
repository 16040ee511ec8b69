"""Is a belief routed to action? The test, its verdict, and its validation."""
