"""How learned subspaces are searched for and sites are traced, unless the caller says otherwise."""

STEPS, RANKS = 24, (1, 4)
SURVEY_PAIRS = 3
TRACED_FILE = "traced.safetensors"
"""The write at the traced sites, in a folder whose own probe set is another."""
SURVEY_FILE, BY_PROBE_FILE = "survey.json", "probe-heads.safetensors"
"""In a trace's folder: every site's scores, and the write at the sites with the best probes."""
