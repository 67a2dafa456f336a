"""What Airflow DAG files import when dagwind runs them.

`aliases` maps Airflow's import paths to the modules here. `graph` and `operators` record what a file declares, and
`runtime` is the process that a worker starts to parse files and to run their tasks.

Every task starts as a fork, whose cost grows with the size of its parent. So pendulum, Jinja2, logging, inspect and
asyncio are imported where they are needed, and never at the top of a module that every DAG file loads.
"""
