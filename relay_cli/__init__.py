"""The `relay` command."""

import gc

# By default Python looks for cycles after every 700 new objects, and a study makes millions that it
# keeps: its libraries, requests and rows.
gc.set_threshold(100_000)
