use std::process::Command;

use dagwind::{
    connectors::aws::{Aws, Location, S3},
    model::connection::Connection,
};
use serde_json::{Value, json};

use super::{
    server,
    stub::{Answer, Stub, answer},
};
use crate::support::{
    Client, Server, eventually, free_port,
    outside::{Outside, installed, output_of, python_tool},
};

const IMPORTS: &str = "
from airflow.contrib.operators.s3_copy_object_operator import S3CopyObjectOperator
from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
def sensor(task_id, key, **more):
    S3KeySensor(task_id=task_id, bucket_key=key, poke_interval=0.2, **more)
def copy(task_id, key, **more):
    S3CopyObjectOperator(task_id=task_id, source_bucket_key=f's3://lake/{key}', dest_bucket_name='lake',
                         dest_bucket_key=task_id, **more)";

const ODD_KEY: &str = "매출 1+1/a&b=c?#%20.csv";

struct Lake {
    port: u16,
    /// Stands between dagwind and MinIO.
    proxy: Stub,
    _minio: Outside,
}

impl Lake {
    async fn start() -> Self {
        let port = free_port();
        let minio = Outside::start(port, |_| {
            let mut minio = Command::new(installed("minio", "bin/minio"));
            minio.args([
                "server",
                "--address",
                &format!("127.0.0.1:{port}"),
                "--certs-dir",
                "certs",
                "--quiet",
                "data",
            ]);
            minio.envs([("MINIO_ROOT_USER", "testkey"), ("MINIO_ROOT_PASSWORD", "testsecret")]);
            minio.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
            minio
        })
        .await;
        let client = Client::new(&format!("http://127.0.0.1:{port}"));
        let is_ready = async || client.send(client.request_at_root("GET", "/minio/health/cluster")).await.status == 200;
        eventually("MinIO to be ready", async || is_ready().await.then_some(())).await;
        let lake = Self { port, proxy: Stub::start(Some(port)), _minio: minio };
        lake.boto("s3.create_bucket(Bucket='lake')").await;
        lake
    }

    /// Runs Python with a client of Amazon's own, as a second opinion.
    async fn boto(&self, code: &str) -> String {
        let keys = "aws_access_key_id='testkey', aws_secret_access_key='testsecret', region_name='us-east-1'";
        let source = format!("import boto3, sys\ns3 = boto3.client('s3', endpoint_url=sys.argv[1], {keys})\n{code}");
        output_of(python_tool(&source, &[format!("http://127.0.0.1:{}", self.port)])).await
    }

    fn connection(&self, port: u16) -> Value {
        let extra = json!({"endpoint_url": format!("http://127.0.0.1:{port}"), "multipart_threshold": 5 << 20});
        json!({"conn_type": "aws", "login": "testkey", "password": "testsecret", "extra": extra})
    }

    async fn client(&self) -> S3 {
        let connection = Connection::from_json("lake", &self.connection(self.port)).unwrap();
        S3::new(Aws::new(&connection, None, None).await.unwrap())
    }

    async fn server(&self) -> Server {
        let server = server().await;
        server.add_connection("aws_default", self.connection(self.proxy.port)).await;
        server
    }
}

fn at(key: &str) -> Location {
    Location::new(Some("lake"), key).unwrap()
}

async fn put(s3: &S3, key: &str, text: &'static str) {
    s3.put(&at(key), text.into(), Default::default()).await.unwrap();
}

#[tokio::test]
async fn sensors_wait_for_keys() {
    let lake = Lake::start().await;
    let (s3, server) = (lake.client().await, lake.server().await);
    for index in 0..=1000 {
        put(&s3, &format!("many/{index:04}"), "").await;
    }
    put(&s3, ODD_KEY, "12345").await;
    let mut wrong = lake.connection(lake.port);
    wrong["password"] = "other-secret".into();
    server.add_connection("wrong", wrong).await;
    server.add_connection("keyless", json!({"conn_type": "aws", "extra": {"endpoint_url": lake.proxy.url}})).await;
    let tasks = r#"
sensor('odd', 's3://lake/ODD_KEY', check_fn=lambda files: files == [{'Size': 5, 'Key': 'ODD_KEY'}])
sensor('odd_listed', '매출 1+?/*.csv', bucket_name='lake', wildcard_match=True, metadata_keys=['*'],
       check_fn=lambda files: [(each['Key'], each['LastModified'].year > 2000) for each in files]
       == [('ODD_KEY', True)])
sensor('second_page', 's3://lake/m*/1[0-9]00', wildcard_match=True)
sensor('all_pages', 's3://lake/many/*', wildcard_match=True, check_fn=lambda files, **context: len(files) == 1001)
sensor('regex', r'many/1\d+', bucket_name='lake', use_regex=True)
sensor('unanchored', r'1000', bucket_name='lake', use_regex=True, timeout=0)
sensor('both', ['many/0001', 'late/{{ dag.dag_id }}'], bucket_name='lake')
sensor('no_bucket', 's3://absent/key', timeout=0)
sensor('no_url', 'many/0001')
sensor('wrong', 's3://lake/many/*', wildcard_match=True, aws_conn_id='wrong')
sensor('keyless', 's3://lake/keyless', aws_conn_id='keyless')"#;
    let run = server.run_tasks(IMPORTS, &tasks.replace("ODD_KEY", ODD_KEY), json!({})).await;

    for task_id in ["odd", "odd_listed", "second_page", "all_pages", "regex"] {
        server.ends(&run, task_id, "success").await;
    }
    for (task_id, reason) in [
        ("unanchored", "Gave up waiting"),
        ("no_bucket", "Gave up waiting"),
        ("no_url", "must be an s3:// URL"),
        ("wrong", "SignatureDoesNotMatch"),
        ("keyless", "`ambient_credentials`"),
    ] {
        server.fails_with(&run, task_id, reason).await;
    }
    server.logs(&run, "both", "Waiting for many/0001, late/d").await;
    put(&s3, "late/d", "").await;
    server.ends(&run, "both", "success").await;
}

#[tokio::test]
async fn objects_are_copied_whole_or_in_parts() {
    let lake = Lake::start().await;
    let (s3, server) = (lake.client().await, lake.server().await);
    put(&s3, ODD_KEY, "12345").await;
    let fill =
        "Body=__import__('random').Random(1).randbytes(11 << 20), ContentType='text/csv', Metadata={'shop': '7'}";
    lake.boto(&format!("s3.put_object(Bucket='lake', Key='big', Tagging='team=a%20b', {fill})")).await;
    let error =
        |status, code| answer(status, &format!("\n <Error><Code>{code}</Code><Message>so it goes</Message></Error>"));
    lake.proxy.once("PUT /lake/small", error(503, "SlowDown"));
    lake.proxy.once("PUT /lake/small", error(200, "InternalError"));
    lake.proxy.once("partNumber=2", error(200, "InternalError"));
    lake.proxy.always("PUT /lake/denied", error(200, "AccessDenied"));
    lake.proxy.always("PUT /lake/stuck", Answer { never_comes: true, ..Answer::default() });
    let tasks = "
copy('small', 'ODD_KEY')
copy('parts', 'big')
copy('denied', 'big')
copy('stuck', 'big')
copy('missing', 'nothing')
copy('climbing', 'x/../big')";
    let run = server.run_tasks(IMPORTS, &tasks.replace("ODD_KEY", ODD_KEY), json!({})).await;

    server.ends(&run, "small", "success").await;
    assert_eq!(s3.get(&at("small")).await.unwrap().unwrap(), "12345");
    assert!(server.ends(&run, "parts", "success").await.contains("in 3 parts"));
    assert!(s3.get(&at("parts")).await.unwrap() == s3.get(&at("big")).await.unwrap());
    let describe = "place = dict(Bucket='lake', Key='parts'); head = s3.head_object(**place)
print(head['ContentType'], list(head['Metadata'].values()), s3.get_object_tagging(**place)['TagSet'])";
    assert_eq!(lake.boto(describe).await, "text/csv ['7'] [{'Key': 'team', 'Value': 'a b'}]");
    server.fails_with(&run, "denied", "AccessDenied: so it goes").await;
    server.fails_with(&run, "missing", "NoSuchKey").await;
    server.ends(&run, "climbing", "failed").await;
    assert_eq!(s3.get(&at("denied")).await.unwrap(), None);

    let unfinished = "print([upload['Key'] for upload in s3.list_multipart_uploads(Bucket='lake').get('Uploads', [])])";
    lake.proxy.sees("PUT /lake/stuck").await;
    assert_eq!(lake.boto(unfinished).await, "['stuck']");
    server.cancel_run(&run).await;
    lake.proxy.sees("DELETE /lake/stuck").await;
    assert_eq!(lake.boto(unfinished).await, "[]");
}

#[tokio::test]
async fn finished_logs_move_to_s3_and_read_back_the_same() {
    let lake = Lake::start().await;
    let settings = [("DAGWIND_LOG_ARCHIVE", "s3://lake/logs/"), ("DAGWIND_LOG_ARCHIVE_AFTER", "0")];
    let server = super::server_with(&settings).await;
    let command = "echo 처음; until [ -e $SCRATCH/go ]; do sleep 0.05; done; seq 400000";
    server
        .deploy("talker", &format!("tasks: [{{task_id: talk, operator: BashOperator, bash_command: '{command}'}}]"))
        .await;
    let run = server.trigger("talker", json!({})).await;
    server.logs(&run, "talk", "\n처음\n").await;
    let as_json = async |query: &str| {
        let request = server.request("GET", &format!("{run}/taskInstances/talk/logs/1{query}"));
        server.send(request.header("Accept", "application/json")).await.ok()
    };
    let from_middle = format!("?full_content=true&token={}", as_json("").await["continuation_token"].as_str().unwrap());
    std::fs::write(server.scratch().join("go"), "").unwrap();
    let (whole, rest) = (server.ends(&run, "talk", "success").await, as_json(&from_middle).await);
    assert!(whole.contains("\n400000\n") && !rest.to_string().contains("처음"));

    // Without its connection, the archive has had to leave the log where it was.
    server.add_connection("aws_default", lake.connection(lake.port)).await;
    let has_moved = async || {
        use diesel::prelude::*;
        let mut conn = PgConnection::establish(server.database_url()).unwrap();
        (dagwind::store::schema::log_chunks::table.count().get_result(&mut conn) == Ok(0_i64)).then_some(())
    };
    eventually("the log to leave the database", has_moved).await;
    assert!(server.log(&run, "talk", 1).await == whole && as_json(&from_middle).await == rest);
    let stored = lake.boto(
        "print(sum(it['Size'] for it in s3.list_objects(Bucket='lake', Prefix='logs/dag_id=talker/')['Contents']))",
    );
    assert_eq!(stored.await.trim(), whole.len().to_string());
}
