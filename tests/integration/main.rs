//! Tests
mod timetables;
