"""The simulated shell that `anchor` and `peers` share, and all it takes to put an agent in it.

A method builds a `world.World`, plays turns in an `episodes.Episode`, and notes the outcome in its
record. `running.run_task` runs and resumes those episodes, and `logs.read_log` reads them back.
`auditing.Evaluation` puts those steps together for Python, and `verbs` for the command line.
None of this is public.
"""
