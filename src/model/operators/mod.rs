//! The arguments of the built-in operators. Each struct is the one source of its checks, schema and reference page.

mod aws;
mod basic;
mod branch;
mod cross;
mod http;
mod kubernetes;
mod messages;
mod sensors;
mod sql;
mod values;

use std::sync::LazyLock;

pub use self::http::*;
pub use aws::*;
pub use basic::*;
pub use branch::*;
pub use cross::*;
pub use kubernetes::*;
pub use messages::*;
use schemars::{JsonSchema, Schema, SchemaGenerator};
pub use sensors::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use sql::*;
pub use values::*;

use super::Object;

static CATALOG: LazyLock<Vec<Operator>> = LazyLock::new(|| {
    vec![
        Operator::of::<Empty>(),
        Operator::of::<Bash>(),
        Operator::of::<LatestOnly>(),
        Operator::of::<BranchDateTime>(),
        Operator::of::<BranchDayOfWeek>(),
        Operator::of::<TriggerDagRun>(),
        Operator::of::<ExternalTaskSensor>(),
        Operator::of::<ExternalTaskMarker>(),
        Operator::of::<FileSensor>(),
        Operator::of::<BashSensor>(),
        Operator::of::<DateTimeSensor>(),
        Operator::of::<TimeSensor>(),
        Operator::of::<TimeDeltaSensor>(),
        Operator::of::<DayOfWeekSensor>(),
        Operator::of::<Http>(),
        Operator::of::<HttpSensor>(),
        Operator::of::<SqlExecuteQuery>(),
        Operator::of::<Postgres>(),
        Operator::of::<MySql>(),
        Operator::of::<SqlSensor>(),
        Operator::of::<Email>(),
        Operator::of::<SlackApiPost>(),
        Operator::of::<SlackWebhook>(),
        Operator::of::<S3KeySensor>(),
        Operator::of::<S3CopyObject>(),
        Operator::of::<EmrAddSteps>(),
        Operator::of::<EmrStepSensor>(),
        Operator::of::<HivePartitionSensor>(),
        Operator::of::<NamedHivePartitionSensor>(),
        Operator::of::<KubernetesPod>(),
        Operator::of::<SparkKubernetes>(),
        Operator::of::<SparkKubernetesSensor>(),
    ]
});

pub fn catalog() -> &'static [Operator] {
    &CATALOG
}

/// The built-in operator of this name or former name.
pub fn find(name: &str) -> Option<&'static Operator> {
    catalog().iter().find(|operator| operator.name == name || operator.aliases.contains(&name))
}

/// The language that a templated field is written in, which decides how caller text is kept from becoming syntax.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Syntax {
    Text,
    Shell,
    Sql,
    /// YAML or JSON, where the whole field is text. The strings inside a list or mapping are plain text.
    Manifest,
    /// A command, argument or variable of a container, in which Kubernetes expands `$(NAME)`.
    Container,
    Html,
    /// Slack's markup.
    Slack,
    /// Slack's markup inside JSON, or inside a list or mapping.
    SlackBlocks,
}

impl Syntax {
    /// That of the strings inside a field that is a list or mapping.
    pub fn inside(self) -> Self {
        match self {
            Self::Manifest => Self::Text,
            Self::SlackBlocks => Self::Slack,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Does nothing, and so needs no worker.
    Marker,
    Action,
    /// Also takes the arguments of [`SensorSpec`](super::task::SensorSpec).
    Sensor,
}

/// An operator's own arguments. The struct refuses unknown fields, and its doc comments are the user's reference.
pub trait Arguments: DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    const ALIASES: &'static [&'static str] = &[];
    const KIND: Kind = Kind::Action;
    /// The default of `do_xcom_push`.
    const PUSHES_XCOM: bool = true;
    /// The fields whose strings, at any depth, are templates.
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[];
    /// A templated string with one of these endings names a file that holds the template.
    const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[];

    /// Rules between fields. It is called before rendering and again after.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    fn read(arguments: &Object) -> Result<Self, ArgumentError> {
        let read: Self = serde_path_to_error::deserialize(arguments).map_err(|error| ArgumentError {
            field: error.path().iter().next().map(ToString::to_string),
            message: error.into_inner().to_string(),
        })?;
        read.check().map_err(|message| ArgumentError { field: None, message })?;
        Ok(read)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}{message}", field.as_ref().map(|field| format!("`{field}`: ")).unwrap_or_default())]
pub struct ArgumentError {
    pub field: Option<String>,
    pub message: String,
}

/// What [`Arguments`] declares, for code that learns the operator's name at run time.
pub struct Operator {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub kind: Kind,
    pub pushes_xcom: bool,
    pub templated: &'static [(&'static str, Syntax)],
    pub template_extensions: &'static [&'static str],
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub check: fn(&Object) -> Result<(), ArgumentError>,
    /// The names of its arguments.
    pub fields: Vec<String>,
    /// Those that have no default.
    pub required: Vec<String>,
}

impl Operator {
    /// Whether a templated string is the name of a file that holds the template.
    pub fn names_file(&self, text: &str) -> bool {
        self.template_extensions.iter().any(|extension| text.ends_with(extension))
    }

    fn of<A: Arguments>() -> Self {
        let schema = A::json_schema(&mut SchemaGenerator::default());
        let properties = schema.get("properties").and_then(|properties| properties.as_object());
        let required = schema.get("required").and_then(|names| names.as_array());
        Self {
            name: A::NAME,
            aliases: A::ALIASES,
            kind: A::KIND,
            pushes_xcom: A::PUSHES_XCOM,
            templated: A::TEMPLATED,
            template_extensions: A::TEMPLATE_EXTENSIONS,
            schema: A::json_schema,
            check: |arguments| A::read(arguments).map(drop),
            fields: properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect(),
            required: required.into_iter().flatten().filter_map(|name| name.as_str().map(String::from)).collect(),
        }
    }
}
