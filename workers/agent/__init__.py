"""`fairgate-agent`: runs jobs on a node, or stands in for thousands of simulated nodes."""
