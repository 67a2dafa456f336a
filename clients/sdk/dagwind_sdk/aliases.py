"""Every name that `import airflow` offers, under the import paths of Airflow 1.10, 2 and 3.

A row says: from this module, these names, at these paths below `airflow`.

- A module that starts with a dot is the SDK's. `.operators.builtin` has a class for every operator in the worker's
  catalog, so a new built-in operator needs only its row here.
- `Old=New` offers `New` under another name, and `*` every public name of the module.
- The path `.` is `airflow` itself, and `~x` is both `x` and `providers.standard.x`.
"""

ALIASES: list[tuple[str, str, str]] = [
    # The graph.
    (".graph.dag", "DAG", ". models models.dag sdk sdk.definitions.dag"),
    (".graph.group", "TaskGroup", "utils.task_group sdk sdk.definitions.taskgroup"),
    (".graph.edges", "Label=EdgeModifier EdgeModifier", "utils.edgemodifier sdk sdk.definitions.edges"),
    (".graph.edges", "chain chain_linear cross_downstream", "models.baseoperator utils.helpers sdk sdk.bases.operator"),
    (".graph.edges", "DAGNode=Node DependencyMixin=Node TaskMixin=Node", "models.taskmixin"),
    (".graph.xcom_arg", "XComArg PlainXComArg=XComArg", ". models.xcom_arg sdk sdk.definitions.xcom_arg"),
    (".graph.deferred", "literal=LiteralValue LiteralValue", "utils.template template.templater sdk"),
    (".params", "Param ParamsDict DagParam", "models models.param sdk sdk.definitions.param"),
    (".taskflow", "task task_group dag setup teardown", "decorators sdk sdk.definitions.decorators"),
    (".taskflow", "dag", "models.dag"),
    (".taskflow", "task", "operators.python"),
    (".taskflow", "task_group", "decorators.task_group"),
    (".taskflow", "asset", "sdk sdk.definitions.asset.decorators"),
    (".taskflow", "context_wrapper", "decorators.setup_teardown"),
    (".taskflow", "task_decorator_factory Task TaskDecorator=Task", "decorators.base sdk.bases.decorator"),
    # Schedules and datasets.
    (".datasets", "Dataset Asset=Dataset", ". datasets sdk sdk.definitions.asset"),
    (".datasets", "DatasetAlias DatasetAll DatasetAny BaseDataset", "datasets"),
    (".datasets", "AssetAlias=DatasetAlias AssetAll=DatasetAll AssetAny=DatasetAny", "sdk sdk.definitions.asset"),
    (".datasets", "Metadata", "datasets.metadata sdk sdk.definitions.asset.metadata"),
    (".timetables", "Timetable DataInterval", "timetables.base"),
    (".timetables", "NullTimetable OnceTimetable ContinuousTimetable", "timetables.simple"),
    (".timetables", "CronDataIntervalTimetable DeltaDataIntervalTimetable", "timetables.interval sdk"),
    (".timetables", "CronTriggerTimetable DeltaTriggerTimetable", "timetables.trigger sdk"),
    (".timetables", "MultipleCronTriggerTimetable", "timetables.trigger sdk"),
    (".timetables", "EventsTimetable", "timetables.events sdk"),
    (".timetables", "DatasetOrTimeSchedule", "timetables.datasets"),
    (".timetables", "AssetOrTimeSchedule=DatasetOrTimeSchedule", "timetables.assets sdk"),
    # Operators and sensors that run in Python.
    (".operators.base", "BaseOperator", "models models.baseoperator operators sdk sdk.bases.operator"),
    (".operators.base", "Operator=BaseOperator", "models models.operator"),
    (".operators.base", "AbstractOperator=BaseOperator", "models.abstractoperator"),
    (".operators.base", "BaseOperatorLink", "models models.baseoperator models.baseoperatorlink sdk"),
    (".operators.base", "apply_defaults", "utils utils.decorators"),
    (".operators.mapped", "MappedOperator OperatorPartial", "models models.mappedoperator sdk.bases.operator"),
    (
        ".operators.python",
        "PythonOperator BranchPythonOperator",
        "~operators.python operators.python_operator operators",
    ),
    (".operators.python", "ShortCircuitOperator", "~operators.python operators.python_operator operators"),
    (".operators.python", "BaseBranchOperator BranchMixIn", "~operators.branch operators.branch_operator"),
    (".operators.python", "SkipMixin", "models models.skipmixin providers.standard.utils.skipmixin"),
    (".operators.virtualenv", "PythonVirtualenvOperator", "~operators.python operators.python_operator"),
    (".operators.virtualenv", "ExternalPythonOperator is_venv_installed", "~operators.python"),
    (".operators.virtualenv", "BranchPythonVirtualenvOperator BranchExternalPythonOperator", "~operators.python"),
    (".operators.sensor", "BaseSensorOperator PokeReturnValue poke_mode_only", "sensors.base sdk sdk.bases.sensor"),
    (".operators.sensor", "BaseSensorOperator", "sensors sensors.base_sensor_operator operators.sensors"),
    (".operators.sensor", "PythonSensor", "~sensors.python contrib.sensors.python_sensor"),
    (".triggers", "BaseTrigger BaseEventTrigger=BaseTrigger TriggerEvent", "triggers.base"),
    (".triggers", "DateTimeTrigger TimeDeltaTrigger", "~triggers.temporal"),
    # Operators and sensors that exist in Rust.
    (".operators.builtin", "EmptyOperator", "~operators.empty operators.dummy"),
    (".operators.builtin", "DummyOperator", "operators.dummy operators.dummy_operator operators"),
    (".operators.builtin", "BashOperator", "~operators.bash operators.bash_operator operators"),
    (".operators.builtin", "LatestOnlyOperator", "~operators.latest_only operators.latest_only_operator"),
    (".operators.builtin", "BranchDateTimeOperator", "~operators.datetime"),
    (".operators.builtin", "BranchDayOfWeekOperator", "~operators.weekday"),
    (".operators.builtin", "TriggerDagRunOperator DagRunOrder", "~operators.trigger_dagrun operators.dagrun_operator"),
    (".operators.builtin", "EmailOperator", "operators.email operators.email_operator providers.smtp.operators.smtp"),
    (".operators.builtin", "ExternalTaskSensor ExternalTaskMarker", "~sensors.external_task"),
    (".operators.builtin", "ExternalTaskSensor ExternalTaskMarker", "sensors.external_task_sensor operators.sensors"),
    (".operators.builtin", "FileSensor", "~sensors.filesystem contrib.sensors.file_sensor"),
    (".operators.builtin", "BashSensor", "~sensors.bash contrib.sensors.bash_sensor"),
    (".operators.builtin", "DateTimeSensor DateTimeSensorAsync", "~sensors.date_time sensors.date_time_sensor"),
    (".operators.builtin", "TimeSensor TimeSensorAsync", "sensors.time_sensor providers.standard.sensors.time"),
    (".operators.builtin", "TimeDeltaSensor TimeDeltaSensorAsync", "~sensors.time_delta sensors.time_delta_sensor"),
    (".operators.builtin", "TimeSensor TimeDeltaSensor", "operators.sensors"),
    (".operators.builtin", "DayOfWeekSensor", "~sensors.weekday contrib.sensors.weekday_sensor"),
    # What a running task uses.
    (".context", "get_current_context", "~operators.python sdk sdk.definitions.context"),
    (".context", "Context", "utils.context models.taskinstance sdk sdk.definitions.context"),
    (".context", "get_parsing_context=ParsingContext", "utils.dag_parsing_context sdk"),
    (".runs", "DagRun", "models models.dagrun"),
    (".runs", "TaskInstance", "models models.taskinstance"),
    (".runs", "TaskInstanceKey", "models.taskinstance models.taskinstancekey"),
    (".runs", "RuntimeTaskInstanceProtocol=TaskInstance DagRunProtocol=DagRun", "sdk.types"),
    (".runs", "trigger_dag", "api.common.trigger_dag api.common.experimental.trigger_dag"),
    (".xcom", "XCOM_RETURN_KEY", "models.xcom utils.xcom"),
    (".variables", "Variable", "models models.variable sdk sdk.definitions.variable"),
    (".connections", "Connection", "models models.connection sdk sdk.definitions.connection"),
    (".connections", "BaseHook", "hooks hooks.base hooks.base_hook sdk sdk.bases.hook"),
    (".local_hooks", "SubprocessHook SubprocessResult", "~hooks.subprocess"),
    (".local_hooks", "FSHook", "~hooks.filesystem contrib.hooks.fs_hook"),
    (".exceptions", "*", "exceptions sdk.exceptions providers.standard.exceptions"),
    (".exceptions", "AirflowException", "."),
    (".states", "State DagRunState TaskInstanceState", "utils.state sdk"),
    (".states", "DagRunType", "utils.types"),
    (".states", "TriggerRule", "utils.trigger_rule task.trigger_rule sdk"),
    (".states", "WeightRule", "utils.weight_rule task.weight_rule sdk"),
    (".states", "WeekDay", "~utils.weekday"),
    # Tools.
    (".settings", "__version__=AIRFLOW_VERSION", "."),
    (".settings", "version=AIRFLOW_VERSION", "version"),
    (".configuration", "conf get_airflow_home AIRFLOW_HOME", "configuration"),
    (".exceptions", "AirflowConfigException", "configuration"),
    (".configuration", "conf AIRFLOW_HOME DAGS_FOLDER PLUGINS_FOLDER TIMEZONE", "settings"),
    (".dates", "*", "utils.timezone sdk.timezone"),
    (".dates", "days_ago cron_presets", "utils.dates"),
    (".macros", "*", "macros sdk.execution_time.macros"),
    (".log", "LoggingMixin", "utils.log.logging_mixin"),
    (".log", "mask_secret", "utils.log.secrets_masker sdk.log sdk.execution_time.secrets_masker"),
    (".plugins", "AirflowPlugin", "plugins_manager"),
    (".sentinel", "NOTSET ArgNotSet", "utils.types sdk.definitions._internal.types"),
    (".signatures", "determine_kwargs make_kwargs_callable", "utils.operator_helpers"),
    (".helpers", "as_flattened_list at_most_one chunks exactly_one merge_dicts prune_dict", "utils.helpers"),
    (".helpers", "import_string", "utils.module_loading"),
    (".helpers", "timeout", "utils.timeout"),
    (".helpers", "send_email", "utils.email"),
    (".helpers", "BaseNotifier", "notifications.basenotifier sdk sdk.bases.notifier"),
    ("functools", "cache cached_property", "compat.functools"),
    ("tempfile", "TemporaryDirectory", "utils.file"),
    ("typing", "Literal Protocol TypedDict runtime_checkable", "typing_compat"),
]

_ORM = "dagwind has no ORM, and tasks cannot reach its database; use the REST API, DagRun.find or ti.xcom_pull"
_SUBDAG = "dagwind has no SubDAGs; put the tasks in a TaskGroup, or start another DAG with TriggerDagRunOperator"
_UI = "dagwind has no web UI; serve the page yourself, on top of the REST API"
_TIMETABLE = (
    "dagwind's scheduler runs no Python; use a cron expression, MultipleCronTriggerTimetable or EventsTimetable"
)

#: What is left out on purpose, with what to use instead. A path covers everything below it.
UNSUPPORTED: dict[str, str] = {
    **dict.fromkeys(("utils.session", "utils.db", "jobs", "models.base", "models.serialized_dag"), _ORM),
    **dict.fromkeys(("settings.Session", "settings.SASession", "settings.engine", "models.xcom.XCom"), _ORM),
    **dict.fromkeys(("models.dag.DagModel", "models.dag.DagTag", "models.dagbag", "models.log", "models.pool"), _ORM),
    **{
        f"models.{table}": _ORM
        for table in (
            *("Base", "DagBag", "DagModel", "DagTag", "ImportError", "Log", "Pool", "RenderedTaskInstanceFields"),
            *("SlaMiss", "TaskFail", "TaskReschedule", "XCom"),
        )
    },
    **dict.fromkeys(("operators.subdag", "operators.subdag_operator", "operators.SubDagOperator"), _SUBDAG),
    **dict.fromkeys(("www", "www_rbac", "auth", "security", "api_fastapi"), _UI),
    **dict.fromkeys(("timetables.base.DagRunInfo", "timetables.base.TimeRestriction"), _TIMETABLE),
    "listeners": "dagwind calls no listeners; follow GET /api/v1/events, or add a webhook",
    "executors": "dagwind has no executors; choose a worker with `queue`",
    **dict.fromkeys(("io", "sdk.ObjectStoragePath"), "dagwind has no object storage paths; use fsspec or a hook"),
}
