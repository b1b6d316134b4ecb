"""What someone would fit in the flow network's place."""
