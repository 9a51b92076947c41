"""The train and study commands. Start reading at `job.py`; `task.py` defines what differs between architectures."""
