"""What every method shares: errors, files, tables, artifacts, the console, jobs and reports."""
