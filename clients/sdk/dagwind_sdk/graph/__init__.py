"""The DAG, and how its tasks are grouped, joined and mapped."""
