"""Two snapshots, a budget or several ranks in; findings out."""
