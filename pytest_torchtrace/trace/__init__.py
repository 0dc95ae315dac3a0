"""What torch said: records, the log format, and one parser for each kind of fact."""
