"""Studies, with their statistics, figures and reports. The command line is their public face."""
