"""The site, its nodes, its partitions and the agents that speak for them."""
