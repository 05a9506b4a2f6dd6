"""How long ended jobs' output, samples and events are kept."""
