// Deploys a DAG, runs it and prints its log. Needs DAGWIND_URL and DAGWIND_TOKEN.
import { connect, type Problem } from "./src/index.js";

/** A refusal is returned, not thrown. */
function ok<Reply>({ data, error }: { data?: Reply; error?: Problem }): Reply {
  if (data === undefined) throw new Error(`${error?.code}: ${error?.detail}`);
  return data;
}

const client = connect(process.env.DAGWIND_URL!, process.env.DAGWIND_TOKEN!);
const dag_id = "hello_typescript";
const tasks = [{ task_id: "greet", operator: "BashOperator", bash_command: "echo Hello from {{ dag.dag_id }}" }];

ok(await client.PUT("/api/v1/dags/{dag_id}", { params: { path: { dag_id } }, body: { dag_id, tasks } }));
const run = ok(
  await client.POST("/api/v1/dags/{dag_id}/dagRuns", { params: { path: { dag_id }, query: { wait: 60 } }, body: {} }),
);
const log = ok(
  await client.GET("/api/v1/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/logs/{task_try_number}", {
    params: { path: { dag_id, dag_run_id: run.dag_run_id, task_id: "greet", task_try_number: 1 } },
    headers: { Accept: "text/plain" },
    parseAs: "text",
  }),
);
console.log(log);
process.exitCode = run.state === "success" ? 0 : 1;
