//! The operators that nearly every DAG uses.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, Kind, OneOrMany, Syntax};

/// Does nothing. It joins or splits branches of the graph.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

impl Arguments for Empty {
    const NAME: &'static str = "EmptyOperator";
    const ALIASES: &'static [&'static str] = &["DummyOperator"];
    const KIND: Kind = Kind::Marker;
}

/// Runs a command in Bash. The last line of its output becomes the task's XCom.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bash {
    /// The command, or the name of a `.sh` or `.bash` file that holds it.
    pub bash_command: String,
    /// The whole environment of the command, unless `append_env` is set.
    pub env: Option<IndexMap<String, String>>,
    /// Add `env` to the worker's environment instead of replacing it.
    #[serde(default)]
    pub append_env: bool,
    /// The folder to run in; by default a fresh temporary one.
    pub cwd: Option<String>,
    /// The encoding of the command's output; by default UTF-8.
    pub output_encoding: Option<String>,
    /// The exit codes that skip the task.
    #[serde(default = "exit_code_99")]
    pub skip_on_exit_code: Option<OneOrMany<i32>>,
}

fn exit_code_99() -> Option<OneOrMany<i32>> {
    Some(OneOrMany::One(99))
}

impl Arguments for Bash {
    const NAME: &'static str = "BashOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] =
        &[("bash_command", Syntax::Shell), ("env", Syntax::Text), ("cwd", Syntax::Text)];
    const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[".sh", ".bash"];
}
