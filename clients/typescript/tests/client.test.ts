// The generated client against the server of scripts/with-server.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { connect } from "../src/index.js";

const client = connect(process.env.DAGWIND_URL!, process.env.DAGWIND_TOKEN!);

function deploy(dag_id: string, upstream: string[]) {
  const task = { task_id: "load", operator: "BashOperator", bash_command: "echo store {{ params.store }}", upstream };
  const body = { dag_id, params: { store: 1 }, tasks: [task] };
  return client.PUT("/api/v1/dags/{dag_id}", { params: { path: { dag_id } }, body });
}

test("a document is deployed, run and read", async () => {
  const dag_id = "ts_orders";
  assert.equal((await deploy(dag_id, [])).data?.dags[0].change, "created");

  const { data: run } = await client.POST("/api/v1/dags/{dag_id}/dagRuns", {
    params: { path: { dag_id }, query: { wait: 120 } },
    body: { conf: { store: 7 } },
  });
  assert.equal(run?.state, "success");

  const { data: log } = await client.GET(
    "/api/v1/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/logs/{task_try_number}",
    {
      params: { path: { dag_id, dag_run_id: run.dag_run_id, task_id: "load", task_try_number: 1 } },
      headers: { Accept: "application/json" },
    },
  );
  assert.ok(typeof log === "object");
  assert.match(log.content, /store 7/);
});

test("a refusal is a problem", async () => {
  const { error } = await deploy("ts_broken", ["missing"]);
  assert.equal(error?.code, "invalid");
  assert.equal(error.status, 400);
  assert.match(error.detail, /missing/);
});

test("a body that the types refuse is refused by the server too", async () => {
  // @ts-expect-error: `slots` is a number.
  const { error } = await client.POST("/api/v1/pools", { body: { name: "ts_pool", slots: "many" } });
  assert.match(error?.detail ?? "", /`slots`/);
});

test("the example runs", () => {
  assert.match(execFileSync(process.execPath, ["dist/example.js"], { encoding: "utf8" }), /Hello from hello_typescript/);
});
