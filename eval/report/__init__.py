"""The sections, figures and viewer from which any study builds its report."""
