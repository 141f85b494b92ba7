"""Read the results of many runs, to rank them and to draw them."""
