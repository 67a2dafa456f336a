dag_id: orders
description: 주문 적재
schedule_interval: "0 4 * * *"
timezone: Asia/Seoul
start_date: 2027-01-01
concurrency: 4
deadline: 2h
tags: [sales]
access_control:
  analysts: [can_read]
params:
  store: 1
  country: no
  code: 010
  limit: {default: 10, type: integer, minimum: 1}
default_args:
  retries: 2
  retry_delay: 30
  task_concurrency: 3
  poke_interval: 10s
  append_env: true
tasks:
  - task_id: wait
    operator: FileSensor
    filepath: /data/{{ ds }}/_SUCCESS
    mode: reschedule
  - task_id: list
    operator: BashOperator
    bash_command: |
      echo 목록
      ls /data
    upstream: wait
    retries: 0
    pool: disk
    pool_slots: 2
    pools: {network: 1}
  - task_id: report
    operator: BashOperator
    expand:
      bash_command: {output: list}
    upstream: [load]
    outlets: [s3://sales/report]
    email: ops@example.com
    email_on_retry: false
    on_retry:
      operator: BashOperator
      bash_command: echo again
groups:
  - group_id: load
    upstream: [wait]
    hold_pool: warehouse
    default_args: {operator: EmptyOperator, retries: 5}
    tasks:
      - {task_id: open, is_setup: true}
      - {task_id: copy, upstream: [open]}
      - {task_id: close, is_teardown: true, upstream: [open, copy]}
