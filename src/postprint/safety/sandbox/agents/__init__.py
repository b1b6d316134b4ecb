"""The kinds of agent that can be audited. Each is an Inspect model provider."""
