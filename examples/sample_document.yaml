# A DAG that needs no Python. With a line such as `schedule: "0 4 * * *"` it would also run by itself.
dag_id: sample_document
description: Loads a store's sales and stock side by side, then sums them up
tags: [example]
params: {store: 1} # A trigger's conf overrides this.
default_args: {retries: 2, retry_delay: 30s}
tasks:
  - task_id: sales
    operator: BashOperator
    bash_command: echo sales of store {{ params.store }} on {{ ds }}
  - task_id: stock
    operator: BashOperator
    bash_command: echo stock of store {{ params.store }} on {{ ds }}
  - task_id: summary
    operator: BashOperator
    bash_command: echo "loaded {{ ti.xcom_pull(task_ids='sales') }} and {{ ti.xcom_pull(task_ids='stock') }}"
    upstream: [sales, stock]
