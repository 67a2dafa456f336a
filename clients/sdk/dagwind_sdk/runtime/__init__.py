"""The process that a worker starts: it forks, loads DAG files, describes them and runs their Python."""
