//! Tests
mod documents;
mod timetables;
