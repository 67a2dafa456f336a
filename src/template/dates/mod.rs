//! Dates, durations and zones, as `datetime`, pendulum and dateutil have them.

mod delta;
mod members;
mod moment;
mod patterns;
mod relative;

pub use delta::Delta;
pub use members::{attribute, call, has_member};
pub use moment::{Moment, Shape, Zone};
pub use patterns::parse_loosely;
pub use relative::{Relative, WEEKDAYS};

use super::{
    Outcome,
    python::{Value, operators::Operator},
};

const OUT_OF_RANGE: &str = "the date is out of range";

/// Absent when the operator does not work on these values.
pub fn operate(left: &Value, operator: Operator, right: &Value) -> Outcome<Option<Value>> {
    use Operator::{Add, Divide, FloorDivide, Multiply, Remainder, Subtract};
    use Value as V;
    Ok(Some(match (left, operator, right) {
        (V::Moment(moment), Add, V::Delta(delta)) | (V::Delta(delta), Add, V::Moment(moment)) => {
            moment.plus(delta.length)?.into()
        }
        (V::Moment(moment), Subtract, V::Delta(delta)) => moment.minus(delta.length)?.into(),
        (V::Moment(moment), Add, V::Relative(step)) | (V::Relative(step), Add, V::Moment(moment)) => {
            step.applied_to(moment)?.into()
        }
        (V::Moment(moment), Subtract, V::Relative(step)) => step.times(-1.0).applied_to(moment)?.into(),
        (V::Moment(end), Subtract, V::Moment(start)) => Delta::between(start, end)?.into(),
        (V::Relative(step), Multiply, factor) | (factor, Multiply, V::Relative(step)) => {
            step.times(factor.float()?).into()
        }
        (V::Delta(left), Add | Subtract | Remainder, V::Delta(right)) => {
            Delta::from_microseconds(operator.apply(&left.microseconds().into(), &right.microseconds().into())?)?.into()
        }
        (V::Delta(left), Divide | FloorDivide, V::Delta(right)) => {
            operator.apply(&left.microseconds().into(), &right.microseconds().into())?
        }
        (V::Delta(delta), Multiply | Divide | FloorDivide, factor @ (V::Int(_) | V::Float(_)))
        | (factor @ (V::Int(_) | V::Float(_)), Multiply, V::Delta(delta)) => {
            Delta::from_microseconds(operator.apply(&delta.microseconds().into(), factor)?)?.into()
        }
        _ => return Ok(None),
    }))
}
