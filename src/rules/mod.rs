//! The scheduling rules. Pure: no I/O and no clock.

pub mod graph;
pub mod timetable;
