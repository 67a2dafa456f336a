//! Sensors that wait for the clock. They wake on time, whatever their `poke_interval`.

use async_trait::async_trait;
use chrono::{Datelike, NaiveTime, TimeDelta, Utc};

use super::{
    Halt, Task,
    sensor::{Poke, Sensor},
};
use crate::model::{
    operators::{DateTimeSensor, DayOfWeekSensor, TimeDeltaSensor, TimeSensor, WeekDay},
    time::{Timestamp, from_wall_clock, isoformat},
};

fn poke_for(moment: Timestamp) -> Poke {
    if Utc::now() >= moment { Poke::Done(None) } else { Poke::NotBefore(moment) }
}

#[async_trait]
impl Sensor for DateTimeSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        Ok(poke_for(task.moment("target_time", &self.target_time)?))
    }

    fn subject(&self, _: &Task) -> String {
        format!("the time {}", self.target_time)
    }
}

fn on_day_of_start(task: &Task, time: NaiveTime) -> Timestamp {
    let zone = task.dag.spec().timing.timezone;
    from_wall_clock(task.attempt.started_at.with_timezone(&zone).date_naive().and_time(time), zone)
}

#[async_trait]
impl Sensor for TimeSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        Ok(poke_for(on_day_of_start(task, self.target_time)))
    }

    fn subject(&self, task: &Task) -> String {
        format!("the time {}", isoformat(&on_day_of_start(task, self.target_time)))
    }
}

#[async_trait]
impl Sensor for TimeDeltaSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        Ok(poke_for(task.run().interval.end + self.delta.0))
    }

    fn subject(&self, task: &Task) -> String {
        format!("the time {}", isoformat(&(task.run().interval.end + self.delta.0)))
    }
}

#[async_trait]
impl Sensor for DayOfWeekSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let today = Utc::now();
        let day = if self.use_task_logical_date { task.run().logical_date } else { today };
        if self.week_day.as_slice().contains(&WeekDay(day.weekday())) {
            return Ok(Poke::Done(None));
        }
        Ok(Poke::NotBefore(today.date_naive().and_time(NaiveTime::MIN).and_utc() + TimeDelta::days(1)))
    }

    fn subject(&self, _: &Task) -> String {
        let days: Vec<String> = self.week_day.as_slice().iter().map(|day| day.0.to_string()).collect();
        format!("the day to be {}", days.join(" or "))
    }
}
