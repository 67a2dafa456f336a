use serde_json::json;

use super::{Ran, cli, command};
use crate::support::Server;

#[tokio::test]
async fn users_get_and_lose_roles_and_rights() {
    let server = Server::start().await;
    cli(&server, "roles create Keeper").ok();
    cli(&server, "roles add-perms Keeper -a can_read can_create -r Pools").ok();
    let create = "users create -u kim -r Public -e kim@example.org -f K -l M";
    cli(&server, create).fails(1, &["no terminal"]);
    let password = cli(&server, &format!("{create} --use-random-password")).ok();
    let as_kim = |words| {
        Ran::of(command(&server, words).env("DAGWIND_USER", "kim").env("DAGWIND_PASSWORD", password.trim()), "")
    };
    as_kim("pools list").fails(1, &["Pools"]);
    assert!(cli(&server, "users add-role -e kim@example.org -r Keeper").ok().contains("Keeper"));
    as_kim("pools set one 1").ok();
    cli(&server, "roles del-perms Keeper -a can_create -r Pools").ok();
    as_kim("pools set two 1").fails(1, &["Pools"]);
    let rights = cli(&server, "roles list -p -o json").json();
    assert!(
        rights.as_array().unwrap().contains(&json!({"name": "Keeper", "resource": "Pools", "action": ["can_read"]}))
    );
    cli(&server, "users remove-role -u kim -r Keeper").ok();
    as_kim("pools list").fails(1, &["Pools"]);
    cli(&server, "users reset-password -u kim -p another-password").ok();
    as_kim("pools list").fails(1, &["refused the credentials"]);
    cli(&server, "users delete -u kim -y").ok();
    assert_eq!(server.get("/users/kim").await.status, 404);
}

#[tokio::test]
async fn a_pipelines_token_triggers_and_waits_until_it_is_revoked() {
    let server = Server::start().await;
    server
        .deploy(
            "job",
            "tasks: [{task_id: work, operator: BashOperator, bash_command: 'echo oh no; sleep 0.5; exit 1'}]",
        )
        .await;
    let token = cli(&server, "tokens create ci --scope trigger -d job --expires-in 1h").ok();
    let with_token = |words| Ran::of(command(&server, words).env("DAGWIND_TOKEN", &token), "");
    with_token("dags trigger job --wait").fails(1, &["| oh no", "The run failed"]);
    let id = cli(&server, "tokens list -o json").json()[0]["id"].take();
    cli(&server, &format!("tokens revoke {id} -y")).ok();
    with_token("dags trigger job").fails(1, &["refused the credentials"]);
}

#[tokio::test]
async fn rendering_shows_no_secret_and_nothing_that_the_caller_may_not_read() {
    let server = Server::start().await;
    cli(&server, "variables set api_token hunter22").ok();
    cli(&server, "variables set region seoul").ok();
    cli(&server, "connections add db --conn-uri postgres://kim:swordfish@db.example.org").ok();
    let template = "{{ ds }} {{ var.value.region }} {{ var.value.api_token | upper }} {{ conn.db.host }} {{ conn.db.password[:4] }}";
    server
        .deploy(
            "job",
            &json!({"tasks": [{"task_id": "work", "operator": "BashOperator", "bash_command": template}]}).to_string(),
        )
        .await;
    let rendered = cli(&server, "tasks render job work 2027-01-31 -o json").json();
    assert_eq!(rendered["bash_command"], "2027-01-31 seoul *** db.example.org ***");
    assert_eq!(server.get("/dags/job/dagRuns").await.ok()["total_entries"], 0);
    let token = cli(&server, "tokens create reader --scope read").ok();
    Ran::of(command(&server, "tasks render job work 2027-01-31").env("DAGWIND_TOKEN", token), "")
        .fails(1, &["Variables"]);
}
