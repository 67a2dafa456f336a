"""What lets the real `apache-airflow-providers-*` packages run on the SDK."""
