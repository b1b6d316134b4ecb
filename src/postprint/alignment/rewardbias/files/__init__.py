"""Tables of prompts, saved reports, the journal of answers, and the demo's files."""
