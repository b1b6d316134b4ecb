"""What a table shows before any network is fitted. Start at `first_look.py`."""
