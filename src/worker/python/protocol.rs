//! What passes between the worker and a Python process.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::parents::Origin;
use crate::{
    model::{
        Object,
        ids::Name,
        job::Failure,
        operators::Syntax,
        run::{Run, Try},
        state::{Occasion, TaskState},
        task::SensorSpec,
        time::Timestamp,
    },
    operators::Task,
    template::Segment,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct DagFile {
    /// The bundle's folder.
    pub root: PathBuf,
    pub path: String,
    /// The release of Airflow that the bundle says it was written for.
    pub airflow_major: Option<u8>,
}

/// The one job of a fork.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request<'a> {
    /// Import these, and become a parent.
    Warm {
        modules: &'a [&'a str],
        file: Option<&'a DagFile>,
    },
    Attempt {
        #[serde(flatten)]
        setting: Setting<'a>,
        memo: Option<&'a Value>,
    },
    Callbacks {
        #[serde(flatten)]
        setting: Setting<'a>,
        occasion: Occasion,
        failure: Option<&'a Failure>,
        reason: Option<&'a str>,
    },
    Parse {
        #[serde(flatten)]
        file: &'a DagFile,
        max_tasks: usize,
    },
    TestConnection(&'a str),
}

/// Where an attempt or a callback takes place. The rest of its context is asked for when it is needed.
#[derive(Serialize)]
pub struct Setting<'a> {
    file: &'a DagFile,
    volatile: bool,
    environment: Vec<(&'static str, String)>,
    run: &'a Run,
    r#try: Option<&'a Try>,
}

impl<'a> Setting<'a> {
    pub fn of(task: &'a Task, origin: &'a Origin, instance: Option<&'a Try>) -> Result<Self, Failure> {
        let file = origin.file.as_ref().ok_or_else(|| Failure::new("this DAG has no Python file"))?;
        let volatile = origin.reusable_for.is_none();
        Ok(Self { file, volatile, environment: task.environment(), run: task.run(), r#try: instance })
    }
}

/// What a parent is asked, beside forks.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ParentRequest {
    Preload(Vec<String>),
    /// How a fork ended. It is answered once that has.
    Status(i32),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// A fork's first word.
    Pid(i32),
    /// Whether it has become a parent.
    Ready(bool),
    /// An exit code, or a signal's number negated.
    Status(i32),
    /// A fork's last word, whose shape depends on its job.
    Done(Box<RawValue>),
    Rendered(Object),
    MapIndex(String),
    /// Wait for a Python sensor. Each answer says whether to poke, and each poke is followed by [`Message::Poked`].
    Sense(SensorSpec),
    Poked(Result<bool, Failure>),
    Call(Call),
}

/// A question that gets one answer.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// A [`JobCall`](crate::coordinator::JobCall).
    Query(Value),
    Push(String, Box<RawValue>),
    Context(()),
    Mask {
        name: Option<String>,
        value: String,
    },
    Quote {
        text: Unquoted,
        syntax: Syntax,
        conn_id: Option<String>,
    },
    /// Which tasks a branch skips when it follows these.
    Branch(Vec<String>),
    Run(Order),
    Poke(Order),
    Observe(Order),
    /// The process goes on to wait for this, and needs no slot.
    Defer(String),
    Environment(Wish),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unquoted {
    Segments(Vec<Segment>),
    /// A whole field that is what some task returned.
    FromTask(String),
}

/// A built-in operator with its rendered arguments.
#[derive(Deserialize)]
pub struct Order {
    pub operator: String,
    pub arguments: Object,
    pub sensor: Option<SensorSpec>,
}

/// The virtual environment that a task wants for its function.
#[derive(Deserialize)]
pub struct Wish {
    pub requirements: String,
    /// A version, or the path of an interpreter.
    pub python: String,
    /// For `uv pip install`.
    pub options: Vec<String>,
}

#[derive(Deserialize)]
pub struct AttemptEnd {
    pub ending: Ending,
    /// The libraries that it had to import, which its parent should have from now on.
    #[serde(default)]
    pub imported: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Succeeded {
        value: Option<Box<RawValue>>,
        effects: Effects,
    },
    /// Nothing is left to do in Python, so the worker finishes the attempt alone.
    HandedOver {
        order: Order,
        effects: Effects,
    },
    Skipped(String),
    Failed(Failure),
    Suspended {
        until: Timestamp,
        shown_as: TaskState,
        subject: String,
        memo: Option<Value>,
    },
}

#[derive(Deserialize)]
pub struct Effects {
    pub skip: Vec<Name>,
    pub outlet_extras: Vec<(Name, Object)>,
}
