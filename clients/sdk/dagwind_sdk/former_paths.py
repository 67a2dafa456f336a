"""The import paths that provider classes had in Airflow 1.10. Each leads to the provider's own module.

A row says: this module below `airflow.providers` was at these paths below `airflow`, with these `Old=New` names.
"""

_AWS, _GCP, _SPARK = "amazon.aws", "google.cloud", "apache.spark"
_HOOKS, _OPERATORS, _SENSORS = "contrib.hooks", "contrib.operators", "contrib.sensors"
_GCS = "GoogleCloudStorage"

FORMER_PATHS: list[tuple[str, str, str]] = [
    # Databases.
    ("common.sql.hooks.sql", "hooks.dbapi hooks.dbapi_hook", ""),
    ("common.sql.operators.sql", "operators.sql operators.sql_branch_operator", "BranchSqlOperator=BranchSQLOperator"),
    (
        "common.sql.operators.sql",
        "operators.check_operator",
        " ".join(f"{kind}CheckOperator=SQL{kind}CheckOperator" for kind in ("", "Value", "Interval", "Threshold")),
    ),
    *((f"{db}.hooks.{db}", f"hooks.{db}_hook", "") for db in ("postgres", "mysql", "oracle", "sqlite", "jdbc")),
    *((f"{db}.operators.{db}", f"operators.{db}_operator", "") for db in ("oracle", "sqlite", "jdbc")),
    ("microsoft.mssql.hooks.mssql", "hooks.mssql_hook", ""),
    ("microsoft.mssql.operators.mssql", "operators.mssql_operator", ""),
    ("presto.hooks.presto", "hooks.presto_hook", ""),
    ("mongo.hooks.mongo", f"{_HOOKS}.mongo_hook", ""),
    ("redis.hooks.redis", f"{_HOOKS}.redis_hook", ""),
    ("snowflake.hooks.snowflake", f"{_HOOKS}.snowflake_hook", ""),
    ("snowflake.operators.snowflake", f"{_OPERATORS}.snowflake_operator", ""),
    # Hive, Spark and Databricks.
    ("apache.hive.hooks.hive", "hooks.hive_hooks", ""),
    ("apache.hive.operators.hive", "operators.hive_operator", ""),
    *((f"{_SPARK}.hooks.spark_{tool}", f"{_HOOKS}.spark_{tool}_hook", "") for tool in ("submit", "sql", "jdbc")),
    *(
        (f"{_SPARK}.operators.spark_{tool}", f"{_OPERATORS}.spark_{tool}_operator", "")
        for tool in ("submit", "sql", "jdbc")
    ),
    ("databricks.hooks.databricks", f"{_HOOKS}.databricks_hook", ""),
    ("databricks.operators.databricks", f"{_OPERATORS}.databricks_operator", ""),
    # Protocols and tools.
    *((f"{name}.hooks.{name}", f"hooks.{name}_hook", "") for name in ("http", "docker", "slack")),
    *((f"{name}.hooks.{name}", f"{_HOOKS}.{name}_hook", "") for name in ("ssh", "sftp", "ftp", "imap")),
    *((f"{name}.operators.{name}", f"{_OPERATORS}.{name}_operator", "") for name in ("ssh", "sftp")),
    *((f"{name}.sensors.{name}", f"{_SENSORS}.{name}_sensor", "") for name in ("ftp", "sftp")),
    ("docker.operators.docker", "operators.docker_operator", ""),
    ("docker.operators.docker_swarm", f"{_OPERATORS}.docker_swarm_operator", ""),
    ("papermill.operators.papermill", "operators.papermill_operator", ""),
    ("slack.operators.slack", "operators.slack_operator", ""),
    ("slack.hooks.slack_webhook", f"{_HOOKS}.slack_webhook_hook", ""),
    ("microsoft.azure.hooks.wasb", f"{_HOOKS}.wasb_hook", ""),
    ("microsoft.azure.sensors.wasb", f"{_SENSORS}.wasb_sensor", ""),
    # Amazon.
    (f"{_AWS}.hooks.s3", "hooks.S3_hook", ""),
    (f"{_AWS}.hooks.base_aws", f"{_HOOKS}.aws_hook", "AwsHook=AwsBaseHook"),
    (f"{_AWS}.hooks.athena", f"{_HOOKS}.aws_athena_hook", "AWSAthenaHook=AthenaHook"),
    (f"{_AWS}.hooks.emr", f"{_HOOKS}.emr_hook", ""),
    (f"{_AWS}.hooks.lambda_function", f"{_HOOKS}.aws_lambda_hook", "AwsLambdaHook=LambdaHook"),
    (f"{_AWS}.hooks.sns", f"{_HOOKS}.aws_sns_hook", "AwsSnsHook=SnsHook"),
    (f"{_AWS}.hooks.sqs", f"{_HOOKS}.aws_sqs_hook", "SQSHook=SqsHook"),
    (f"{_AWS}.operators.athena", f"{_OPERATORS}.aws_athena_operator", "AWSAthenaOperator=AthenaOperator"),
    (f"{_AWS}.operators.ecs", f"{_OPERATORS}.ecs_operator", "ECSOperator=EcsRunTaskOperator"),
    (f"{_AWS}.operators.emr", f"{_OPERATORS}.emr_create_job_flow_operator", ""),
    (f"{_AWS}.operators.emr", f"{_OPERATORS}.emr_terminate_job_flow_operator", ""),
    (f"{_AWS}.operators.s3", f"{_OPERATORS}.s3_list_operator {_OPERATORS}.s3_delete_objects_operator", ""),
    (f"{_AWS}.operators.s3", "operators.s3_file_transform_operator", ""),
    (f"{_AWS}.operators.sns", f"{_OPERATORS}.sns_publish_operator", ""),
    (f"{_AWS}.sensors.emr", f"{_SENSORS}.emr_job_flow_sensor", ""),
    (f"{_AWS}.sensors.sqs", f"{_SENSORS}.aws_sqs_sensor", "SQSSensor=SqsSensor"),
    (f"{_AWS}.transfers.s3_to_sftp", f"{_OPERATORS}.s3_to_sftp_operator", ""),
    (f"{_AWS}.transfers.sftp_to_s3", f"{_OPERATORS}.sftp_to_s3_operator", ""),
    (
        f"{_AWS}.transfers.gcs_to_s3",
        f"operators.gcs_to_s3 {_OPERATORS}.gcs_to_s3",
        f"{_GCS}ToS3Operator=GCSToS3Operator",
    ),
    (
        f"{_AWS}.transfers.redshift_to_s3",
        "operators.redshift_to_s3_operator",
        "RedshiftToS3Transfer=RedshiftToS3Operator",
    ),
    (
        f"{_AWS}.transfers.s3_to_redshift",
        "operators.s3_to_redshift_operator",
        "S3ToRedshiftTransfer=S3ToRedshiftOperator",
    ),
    # Google.
    ("google.common.hooks.base_google", f"{_HOOKS}.gcp_api_base_hook", "GoogleCloudBaseHook=GoogleBaseHook"),
    (f"{_GCP}.hooks.bigquery", f"{_HOOKS}.bigquery_hook", ""),
    (f"{_GCP}.hooks.gcs", f"{_HOOKS}.gcs_hook", f"{_GCS}Hook=GCSHook"),
    (f"{_GCP}.operators.bigquery", f"{_OPERATORS}.bigquery_operator", "BigQueryOperator=BigQueryExecuteQueryOperator"),
    (f"{_GCP}.operators.bigquery", f"{_OPERATORS}.bigquery_check_operator {_OPERATORS}.bigquery_get_data", ""),
    (
        f"{_GCP}.operators.bigquery",
        f"{_OPERATORS}.bigquery_table_delete_operator",
        "BigQueryTableDeleteOperator=BigQueryDeleteTableOperator",
    ),
    (f"{_GCP}.operators.gcs", f"{_OPERATORS}.gcs_delete_operator", f"{_GCS}DeleteOperator=GCSDeleteObjectsOperator"),
    (f"{_GCP}.operators.gcs", f"{_OPERATORS}.gcs_list_operator", f"{_GCS}ListOperator=GCSListObjectsOperator"),
    (f"{_GCP}.sensors.bigquery", f"{_SENSORS}.bigquery_sensor", "BigQueryTableSensor=BigQueryTableExistenceSensor"),
    (
        f"{_GCP}.sensors.gcs",
        f"{_SENSORS}.gcs_sensor",
        f"{_GCS}ObjectSensor=GCSObjectExistenceSensor {_GCS}PrefixSensor=GCSObjectsWithPrefixExistenceSensor",
    ),
    *(
        (f"{_GCP}.transfers.{module}", f"{_OPERATORS}.{former}", names)
        for module, former, names in (
            ("bigquery_to_bigquery", "bigquery_to_bigquery", ""),
            ("bigquery_to_gcs", "bigquery_to_gcs", "BigQueryToCloudStorageOperator=BigQueryToGCSOperator"),
            ("gcs_to_bigquery", "gcs_to_bq", f"{_GCS}ToBigQueryOperator=GCSToBigQueryOperator"),
            ("gcs_to_gcs", "gcs_to_gcs", f"{_GCS}To{_GCS}Operator=GCSToGCSOperator"),
            ("gcs_to_local", "gcs_download_operator", f"{_GCS}DownloadOperator=GCSToLocalFilesystemOperator"),
            ("local_to_gcs", "file_to_gcs", f"FileTo{_GCS}Operator=LocalFilesystemToGCSOperator"),
            ("mysql_to_gcs", "mysql_to_gcs", f"MySqlTo{_GCS}Operator=MySQLToGCSOperator"),
            ("postgres_to_gcs", "postgres_to_gcs_operator", f"PostgresTo{_GCS}Operator=PostgresToGCSOperator"),
            ("s3_to_gcs", "s3_to_gcs_operator", f"S3To{_GCS}Operator=S3ToGCSOperator"),
        )
    ),
]
