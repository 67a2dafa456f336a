//! Two servers that run no tasks, two workers, and a Postgres, each of which can be made to fail.

use std::{path::PathBuf, sync::Arc, time::Duration};

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use crate::support::{Postgres, Process, Server, eventually};

pub struct Cluster {
    pub workers: Vec<Process>,
    pub servers: [Server; 2],
    pub postgres: Postgres,
    /// For each worker, what cuts its connections, and the addresses that it dials.
    wires: Vec<(Arc<Notify>, String)>,
    token: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillServer,
    KillWorker,
    FreezeWorker,
    CrashPostgres,
    CutConnection,
    RestartServers,
}

impl Cluster {
    pub async fn start(lease_seconds: &str) -> Self {
        let postgres = Postgres::start();
        let settings = [
            ("DAGWIND_DATABASE_URL", &*postgres.url()),
            ("DAGWIND_SLOTS", "0"),
            ("DAGWIND_LEASE_SECONDS", lease_seconds),
        ];
        let first = Server::with(&settings).await;
        let second = first.replica(&[]).await;
        let token = first.worker_token().await;
        let mut cluster = Self { workers: Vec::new(), servers: [first, second], postgres, wires: Vec::new(), token };
        for index in 0..2 {
            let cut = Arc::new(Notify::new());
            let mut urls = Vec::new();
            for server in &cluster.servers {
                urls.push(relay(server.settings["DAGWIND_GRPC_LISTEN"].clone(), cut.clone()).await);
            }
            cluster.wires.push((cut, urls.join(",")));
            cluster.workers.push(cluster.spawn_worker(index));
        }
        let have_joined =
            async || (cluster.servers[0].get("/workers").await.ok()["total_entries"] == json!(2)).then_some(());
        eventually("both workers to join", have_joined).await;
        cluster
    }

    pub fn scratch(&self) -> PathBuf {
        self.servers[0].scratch()
    }

    fn spawn_worker(&self, index: usize) -> Process {
        let settings =
            [("DAGWIND_TOKEN", &*self.token), ("DAGWIND_GRPC_URL", &*self.wires[index].1), ("DAGWIND_SLOTS", "6")];
        self.servers[0].worker(&format!("worker-{index}"), &settings)
    }

    /// Returns once whatever it broke is back. `which` picks the server or worker.
    pub async fn inflict(&mut self, fault: Fault, which: usize) {
        match fault {
            Fault::KillServer => self.servers[which].restart().await,
            Fault::KillWorker => {
                self.workers[which].kill();
                self.workers[which] = self.spawn_worker(which);
            }
            Fault::FreezeWorker => {
                self.freeze_past_lease(which).await;
                self.workers[which].signal(Signal::SIGCONT);
            }
            Fault::CrashPostgres => tokio::task::block_in_place(|| {
                self.postgres.crash();
                self.postgres.resume();
            }),
            Fault::CutConnection => self.wires[which].0.notify_waiters(),
            Fault::RestartServers => {
                for server in &mut self.servers {
                    server.process.signal(Signal::SIGTERM);
                    assert!(server.process.exited().await.success());
                    server.restart().await;
                }
            }
        }
    }

    /// Leaves it frozen.
    pub async fn freeze_past_lease(&self, which: usize) {
        self.workers[which].signal(Signal::SIGSTOP);
        let is_given_up = async || {
            let listed = self.servers[0].get("/workers").await;
            (listed.status == 200 && listed.json()["total_entries"].as_u64() < Some(2)).then_some(())
        };
        eventually("a worker's lease to run out", is_given_up).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Passes connections on to `target` until they are cut. Returns its own URL.
async fn relay(target: String, cut: Arc<Notify>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (target, cut) = (target.clone(), cut.clone());
            tokio::spawn(async move {
                let Ok(mut far) = TcpStream::connect(target).await else { return };
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    () = cut.notified() => {}
                }
            });
        }
    });
    url
}
