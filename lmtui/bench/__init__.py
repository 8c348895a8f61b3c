"""lmtui's speed, as ratios to its peers within one run."""
