# `test_training.py` runs these in processes of their own; collecting doctests would import them.
collect_ignore_glob = ["*_script.py"]
