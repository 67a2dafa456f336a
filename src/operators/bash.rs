//! BashOperator and BashSensor.

use std::path::Path;

use async_trait::async_trait;

use super::{
    Action, Done, Ending, Halt, Script, Task,
    sensor::{Poke, Sensor},
};
use crate::model::{
    job::Failure,
    operators::{Bash, BashSensor},
};

impl Action for Bash {
    async fn execute(self, task: &Task) -> Ending {
        if let Some(folder) = self.cwd.as_deref().filter(|folder| !Path::new(folder).is_dir()) {
            return Err(Failure::new(format!("`cwd`: {folder} is not a folder on this worker")).into());
        }
        task.host.log(&format!("Running command: {}", self.bash_command));
        let script = Script {
            command: &self.bash_command,
            context: task.environment(),
            env: self.env.as_ref(),
            inherits_env: self.env.is_none() || self.append_env,
            folder: self.cwd.as_deref(),
            output_encoding: self.output_encoding.as_deref(),
            is_poke: false,
        };
        let exit = task.host.shell(script).await?;
        let verdict = format!("The command exited with code {}", exit.code);
        if self.skip_on_exit_code.is_some_and(|codes| codes.as_slice().contains(&exit.code)) {
            return Err(Halt::Skipped(format!("{verdict}, which skips the task")));
        }
        if exit.code != 0 {
            return Err(Failure::new(verdict).into());
        }
        task.host.log(&verdict);
        let line = if task.spec().do_xcom_push { Some(exit.last_line?) } else { exit.last_line.ok() };
        Ok(Done { value: line.map(Into::into), ..Done::default() })
    }
}

#[async_trait]
impl Sensor for BashSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let script = Script {
            command: &self.bash_command,
            context: task.environment(),
            env: self.env.as_ref(),
            inherits_env: self.env.is_none(),
            folder: None,
            output_encoding: self.output_encoding.as_deref(),
            is_poke: true,
        };
        match task.host.shell(script).await?.code {
            0 => Ok(Poke::Done(None)),
            code if self.retry_exit_code.is_none_or(|retry| retry == code) => Ok(Poke::NotYet),
            code => {
                let message = format!("The command exited with code {code}, which is not `retry_exit_code`");
                Err(Failure::of_class("AirflowFailException", message).fatal().into())
            }
        }
    }

    fn subject(&self, _: &Task) -> String {
        "its command to succeed".into()
    }
}
