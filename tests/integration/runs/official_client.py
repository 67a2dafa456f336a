"""Call the operations on DAGs and runs through Airflow's own client, which checks each reply against its spec."""

import sys
import time
from datetime import UTC, datetime

from airflow_client.client import ApiClient, Configuration, apis, models

url, password = sys.argv[1:]
client = ApiClient(Configuration(host=f"{url}/api/v1", username="admin", password=password))
dags, runs, instances = apis.DAGApi(client), apis.DAGRunApi(client), apis.TaskInstanceApi(client)
xcoms, datasets = apis.XComApi(client), apis.DatasetApi(client)
RUN, DATE = ("sales", "one"), datetime(2024, 1, 1, tzinfo=UTC)

assert dags.get_dags(tags=["sales"], only_active=True, paused=False, order_by="dag_id").total_entries == 1
assert dags.get_dag("sales").schedule_interval["seconds"] == 3600
assert dags.get_dag("sales", fields=["dag_id"]).dag_id == "sales"
assert dags.get_dag_details("sales").timezone == "UTC"
assert dags.get_dag_details("follower").dataset_expression == {"all": ["orders", "stock"]}
assert [task.task_id for task in dags.get_tasks("sales").tasks] == ["each", "first"]
assert dags.get_task("sales", "first").execution_timeout.seconds == 60

new_run = models.DAGRun(dag_run_id="one", logical_date=DATE, conf={"rows": 2}, note="first")
assert runs.post_dag_run("sales", new_run).logical_date == DATE
while runs.get_dag_run(*RUN).state.value != "failed":
    time.sleep(0.05)
assert runs.get_dag_runs("sales", state=["failed"], execution_date_gte=DATE, order_by="-id").total_entries == 1
assert runs.get_dag_runs_batch(models.ListDagRunsForm(dag_ids=["sales"], page_limit=5)).total_entries == 1
assert runs.set_dag_run_note(*RUN, models.SetDagRunNote(note="seen")).note == "seen"
assert apis.DagStatsApi(client).get_dag_stats("sales").total_entries == 1

assert instances.get_task_instances(*RUN, state=["success", "queued"], duration_gte=0.0).total_entries == 2
assert instances.get_task_instances_batch(models.ListTaskInstanceForm(dag_ids=["sales"])).total_entries == 3
assert instances.get_task_instance(*RUN, "first").try_number == 1
assert instances.get_mapped_task_instances(*RUN, "each", order_by="-map_index").task_instances[0].map_index == 1
assert instances.get_mapped_task_instance(*RUN, "each", 1).state.value == "failed"
assert instances.get_task_instance_tries(*RUN, "first").total_entries == 1
assert instances.get_mapped_task_instance_try_details(*RUN, "each", 0, 1).try_number == 1
assert instances.get_task_instance_dependencies(*RUN, "first").dependencies == []
assert instances.get_extra_links(*RUN, "first").to_dict() == {}
assert instances.set_task_instance_note(*RUN, "first", models.SetTaskInstanceNote(note="fine")).note == "fine"
assert "hello" in instances.get_log(*RUN, "first", 1, full_content=True).content
assert xcoms.get_xcom_entries(*RUN, "first").total_entries == 1
assert xcoms.get_xcom_entry(*RUN, "first", "return_value", deserialize=True).value == "hello"

assert datasets.get_datasets(dag_ids="sales").datasets[0].producing_tasks[0].task_id == "first"
assert datasets.get_dataset_queued_events("orders").total_entries == 1
assert datasets.get_dag_dataset_queued_event("follower", "orders").dag_id == "follower"
assert datasets.create_dataset_event(models.CreateDatasetEvent(dataset_uri="stock")).dataset_uri == "stock"
while not (started := runs.get_dag_runs("follower").dag_runs):
    time.sleep(0.05)
assert runs.get_upstream_dataset_events("follower", started[0].dag_run_id).total_entries == 2
assert datasets.get_dataset_events(source_dag_id="sales").dataset_events[0].created_dagruns[0].dag_id == "follower"

assert dags.patch_dag("sales", models.DAG(is_paused=True), update_mask=["is_paused"]).is_paused
assert dags.patch_dags("~", models.DAG(is_paused=True)).total_entries == 2
success = models.UpdateTaskState("success")
change = models.UpdateTaskInstance(dry_run=False, new_state=success)
assert instances.patch_mapped_task_instance(*RUN, "each", 1, update_task_instance=change).task_id == "each"
reach = dict.fromkeys(["include_upstream", "include_downstream", "include_future", "include_past"], False)
change = models.UpdateTaskInstancesState(task_id="first", dag_run_id="one", new_state=success, **reach)
assert dags.post_set_task_instances_state("sales", change).task_instances == []
clear = models.ClearTaskInstances(dry_run=False, only_failed=False, task_ids=["first"], include_parentdag=True)
assert len(dags.post_clear_task_instances("sales", clear).task_instances) == 1
assert instances.get_task_instance(*RUN, "first").state is None
assert len(runs.clear_dag_run(*RUN, models.ClearDagRun(dry_run=True))["task_instances"]) == 3
assert runs.clear_dag_run(*RUN, models.ClearDagRun(dry_run=False))["dag_run_id"] == "one"
assert runs.update_dag_run_state(*RUN, models.UpdateDagRunState(state="failed")).state.value == "failed"
runs.delete_dag_run(*RUN)
dags.delete_dag("sales")
assert dags.get_dags().total_entries == 1
