//! The pure scheduling rules, with no database and no clock.

mod bench;
mod cases;
mod random;
mod tables;
