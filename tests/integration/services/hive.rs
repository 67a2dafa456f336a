use std::process::Command;

use serde_json::json;

use super::server;
use crate::support::{
    free_port,
    outside::{Outside, installed, output_of, python_tool},
};

/// The stock main class needs a jar that Spark leaves out, and listens on every address. This serves the same handler.
const LAUNCHER: &str = r#"
import org.apache.hadoop.hive.metastore.*;
import org.apache.thrift.server.TThreadPoolServer;
class Metastore {
    public static void main(String[] arguments) throws Exception {
        var conf = new org.apache.hadoop.hive.conf.HiveConf();
        IHMSHandler handler =
            RetryingHMSHandler.getProxy(conf, new HiveMetaStore.HMSHandler("test", conf, false), false);
        var address = new java.net.InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var socket = new org.apache.thrift.transport.TServerSocket(address);
        new TThreadPoolServer(new TThreadPoolServer.Args(socket).processor(new TSetIpAddressProcessor<>(handler)))
            .serve();
    }
}"#;

/// Makes the table if it is not there, and adds a partition.
const ADD_PARTITION: &str = "
import sys
from hmsclient import HMSClient
from hmsclient.genthrift.hive_metastore.ttypes import *
with HMSClient(host='127.0.0.1', port=int(sys.argv[1])) as client:
    if not client.get_all_tables('default'):
        serde = SerDeInfo(serializationLib='org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe', parameters={})
        storage = StorageDescriptor(cols=[FieldSchema('n', 'int')], serdeInfo=serde)
        keys = [FieldSchema('ds', 'string'), FieldSchema('hour', 'int')]
        client.create_table(Table(tableName='sales', dbName='default', sd=storage, partitionKeys=keys, parameters={}))
    client.append_partition('default', 'sales', sys.argv[2:])";

#[tokio::test]
async fn sensors_wait_for_partitions_in_a_real_metastore() {
    let port = free_port();
    let _metastore = Outside::start(port, |folder| {
        std::fs::write(folder.join("Metastore.java"), LAUNCHER).unwrap();
        let mut java = Command::new("java");
        java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"])
            .args(["-Ddatanucleus.schema.autoCreateAll=true", "-Dhive.metastore.schema.verification=false"])
            .arg(format!("-Dhive.metastore.warehouse.dir=file://{}/warehouse", folder.display()))
            .arg("-cp")
            .arg(installed("hive", "jars").join("*"))
            .args(["Metastore.java", &port.to_string()]);
        java
    })
    .await;
    let add =
        async |day: &str, hour: &str| output_of(python_tool(ADD_PARTITION, &[&port.to_string(), day, hour])).await;
    add("2024-05-01", "3").await;
    let server = server().await;
    let connection = json!({"conn_type": "hive_metastore", "host": "127.0.0.1", "port": port});
    server.add_connection("metastore_default", connection).await;
    let imports = "
from airflow.providers.apache.hive.sensors.hive_partition import HivePartitionSensor
from airflow.sensors.named_hive_partition_sensor import NamedHivePartitionSensor";
    let tasks = r#"
HivePartitionSensor(task_id='today', table='sales', poke_interval=0.5)
HivePartitionSensor(task_id='there', table='default.sales', schema='other', partition="ds='2024-05-01' AND hour>2")
HivePartitionSensor(task_id='no_table', table='refunds')
HivePartitionSensor(task_id='no_key', table='sales', partition="shop='1'")
HivePartitionSensor(task_id='caller', table='sales', partition="ds='{{ dag_run.conf.day }}'")
NamedHivePartitionSensor(task_id='named', poke_interval=0.5,
                         partition_names=['sales/ds=2024-05-01/hour=3', 'default.sales/ds={{ ds }}/hour=9'])"#;
    let run = server.run_tasks(imports, tasks, json!({"day": "x' or ds>'"})).await;

    server.ends(&run, "there", "success").await;
    server.fails_with(&run, "no_table", "refunds").await;
    server.fails_with(&run, "no_key", "shop").await;
    server.fails_with(&run, "caller", "cannot hold its own quote").await;
    server.logs(&run, "today", "Waiting for a partition of default.sales").await;
    server.logs(&run, "named", "Waiting for the partitions default.sales/").await;
    add(&server.get(&run).await.ok()["logical_date"].as_str().unwrap()[..10], "9").await;
    server.ends(&run, "today", "success").await;
    server.ends(&run, "named", "success").await;
}
