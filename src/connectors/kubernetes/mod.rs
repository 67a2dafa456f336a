//! Kubernetes. Objects stay JSON, so that a field which is newer than this program reaches the cluster as written.

mod logs;
pub mod manifest;
mod objects;
pub mod pod;

use std::path::PathBuf;

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
pub use objects::{Objects, Sight};
use serde::{Deserialize, Serialize};

use super::{Extras, Fault, Prospect};

/// Where what happens is written down.
pub type Log<'a> = &'a (dyn Fn(&str) + Sync);

/// How to reach a cluster. What is set here outranks the connection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Access {
    pub in_cluster: Option<bool>,
    pub config_file: Option<String>,
    pub context: Option<String>,
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    /// For objects that name none.
    pub namespace: String,
}

impl Cluster {
    /// With no other choice made, it is the cluster that this process runs in, or else that of the default kubeconfig.
    pub async fn connect(access: &Access, extras: &Extras) -> Result<Self, Fault> {
        let (mut config, own_namespace) = configure(access, extras).await?;
        config.accept_invalid_certs |= extras.flag("disable_verify_ssl")?.unwrap_or(false);
        // Only the caller knows whether a request may be made twice.
        config.default_retry = false;
        let client = Client::try_from(config).map_err(|error| unusable(&error))?;
        Ok(Self { client, namespace: extras.text("namespace").or(own_namespace).unwrap_or_else(|| "default".into()) })
    }

    pub fn pods(&self, namespace: &str) -> Result<Objects, Fault> {
        self.objects("v1", "pods", namespace)
    }

    /// `api_version` is as in a manifest: `v1`, or `GROUP/VERSION`.
    pub fn objects(&self, api_version: &str, plural: &str, namespace: &str) -> Result<Objects, Fault> {
        if !manifest::is_name(namespace) {
            return Err(Fault::lasting(format!("{namespace:?} is not a namespace: use a-z, 0-9 and `-`")));
        }
        if !api_version.splitn(2, '/').all(manifest::is_name) {
            return Err(Fault::lasting(format!("{api_version:?} is not an API group and version")));
        }
        let root = if api_version.contains('/') { "apis" } else { "api" };
        Ok(Objects::new(self.client.clone(), format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")))
    }

    /// Logs the events about an object, as `kubectl describe` shows them.
    pub async fn log_events(&self, namespace: &str, name: &str, log: Log<'_>) {
        let about = format!("involvedObject.name={name}");
        let events = async { self.objects("v1", "events", namespace)?.with_fields(&about).await };
        match events.await {
            Ok(events) => events.iter().filter_map(pod::explanation).for_each(|event| log(&format!("Event {event}"))),
            Err(fault) => log(&format!("The events of {name} cannot be read: {fault}")),
        }
    }
}

/// Also gives the namespace of this process's own pod, if that is its cluster.
async fn configure(access: &Access, extras: &Extras) -> Result<(Config, Option<String>), Fault> {
    let in_cluster = access.in_cluster.or(extras.flag("in_cluster")?.filter(|_| access.config_file.is_none()));
    let file = access.config_file.clone().or_else(|| extras.text("kube_config_path"));
    let inline = extras.text("kube_config");
    let context = access.context.clone().or_else(|| extras.text("cluster_context"));
    let own = |config: Config| (config.clone(), Some(config.default_namespace));
    let kubeconfig = match (in_cluster, file, inline) {
        (Some(true), ..) => return Config::incluster().map(own).map_err(|error| unusable(&error)),
        (_, Some(file), _) => Kubeconfig::read_from(from_home(&file)).map_err(|error| unreadable(&error))?,
        (_, _, Some(text)) => Kubeconfig::from_yaml(&text).map_err(|_| extras.wrong("kube_config", "a kubeconfig"))?,
        (None, ..) if let Ok(config) = Config::incluster() => return Ok(own(config)),
        _ => Kubeconfig::read().map_err(|error| unreadable(&error))?,
    };
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Ok((Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| unusable(&error))?, None))
}

fn from_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// A parser's error quotes the file, which holds credentials.
fn unreadable(error: &kube::config::KubeconfigError) -> Fault {
    match error {
        kube::config::KubeconfigError::Parse(_) => Fault::lasting("the kubeconfig is not valid YAML"),
        error => unusable(error),
    }
}

fn unusable(error: &(dyn std::error::Error + 'static)) -> Fault {
    Fault::caused_by(Prospect::Lasting, error).about("there is no way to a Kubernetes cluster")
}
