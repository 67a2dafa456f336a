//! The scheduling rules. Pure: no I/O and no clock.

pub mod admission;
pub mod board;
pub mod graph;
pub mod past;
pub mod plan;
pub mod reach;
pub mod retry;
pub mod timetable;
pub mod trigger;
