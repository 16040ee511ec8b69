"""Studies, with their statistics, figures and reports. The command line is their public face."""

import relay_env.moved  # noqa: F401
