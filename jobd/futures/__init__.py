"""Running Python functions as jobs. The daemon carries their pickles, and never opens them."""
