//! A Python sensor, paced by the loop that all sensors share.

use async_trait::async_trait;
use serde_json::{Value, value::RawValue};

use super::{
    channel::Number,
    conversation::{Conversation, Turn, unless_ending},
};
use crate::{
    model::task::{SensorMode, SensorSpec},
    operators::{
        Halt, Task,
        sensor::{self, Poke, Sensor},
    },
};

struct PythonSensor<'a, 'b> {
    conversation: &'a mut Conversation<'b>,
    mode: SensorMode,
    /// The message whose answer the process waits for.
    unanswered: Number,
    /// How the process ended, if it did so in a poke.
    last_word: Option<Result<Box<RawValue>, Halt>>,
}

/// Has the process poke until the wait is over, and tells it how that went. Gives its result if it ended before.
pub async fn wait_for(
    conversation: &mut Conversation<'_>,
    asked: Number,
    spec: SensorSpec,
) -> Result<Option<Box<RawValue>>, Halt> {
    let (job, task) = (conversation.job, conversation.task());
    let mut sensor = PythonSensor { conversation, mode: spec.mode, unanswered: asked, last_word: None };
    let ending = unless_ending(job, async { sensor::wait_for(task?, &spec, &mut sensor).await }).await;
    if let Some(last_word) = sensor.last_word {
        return last_word.map(Some);
    }
    if let Some(ending) = ending {
        sensor.conversation.reply(sensor.unanswered, ending.map(|_| false.into())).await?;
    }
    Ok(None)
}

#[async_trait]
impl Sensor for PythonSensor<'_, '_> {
    async fn poke(&mut self, _: &Task) -> Result<Poke, Halt> {
        self.conversation.reply(self.unanswered, Ok(Value::Bool(true))).await?;
        self.last_word = Some(match self.conversation.next_turn().await {
            Ok(Turn::Poked(number, found)) => {
                self.unanswered = number;
                return Ok(if found? { Poke::Done(None) } else { Poke::NotYet });
            }
            Ok(Turn::Done(result)) => Ok(result),
            Err(halt) => Err(halt),
        });
        // A skip ends the loop whatever the sensor's options say, and `last_word` takes its place.
        Err(Halt::Skipped(String::new()))
    }

    fn subject(&self, task: &Task) -> String {
        format!("a poke of {} to succeed", task.spec().operator)
    }

    fn can_stay(&mut self) -> bool {
        self.mode == SensorMode::Poke && self.conversation.may_be_kept()
    }
}
