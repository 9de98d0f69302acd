//! Rust errors as the package's exceptions.

use grainline::payload::DeviceError;
use pyo3::prelude::*;

/// Any failure on its way to Python.
pub(crate) struct Failure(PyErr);

pub(crate) type Outcome<T> = Result<T, Failure>;

/// An exception of the class with this name in `grainline.errors`.
fn raise(class: &str, message: impl ToString, rank: Option<usize>) -> Failure {
    let message = message.to_string();
    Failure(Python::attach(|py| {
        let instance = py.import("grainline.errors").and_then(|errors| {
            let instance = errors.getattr(class)?.call1((message,))?;
            rank.map_or(Ok(()), |rank| instance.setattr("rank", rank))
                .map(|()| instance)
        });
        instance.map_or_else(|error| error, PyErr::from_value)
    }))
}

pub(crate) fn invalid(message: impl ToString) -> Failure {
    raise("InvalidInput", message, None)
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<grainline::Error> for Failure {
    fn from(error: grainline::Error) -> Self {
        use grainline::Error::*;
        let class = match error {
            TooEarly { .. } => "TooEarly",
            TooLate { .. } => "TooLate",
            Gone { .. } => "Gone",
            Overwritten { .. } => "Overwritten",
            InvalidGrain { .. } => "InvalidGrain",
            Interrupted => "Closed",
            NotFound { .. } => "NotFound",
            Conflict { .. } | Exclusive { .. } => "Conflict",
            Definition { .. } | Options { .. } | InvalidArgument { .. } | WrongKind { .. } => {
                "InvalidInput"
            }
            Device(error) => return error.into(),
            Payload { .. } => "DeviceError",
            _ => "Error",
        };
        raise(class, error, None)
    }
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        let class = match error {
            DeviceError::Invalid(_) => "InvalidInput",
            DeviceError::TimedOut => "TimedOut",
            _ => "DeviceError",
        };
        raise(class, error, None)
    }
}

impl From<grainline::ParseFlowIdError> for Failure {
    fn from(error: grainline::ParseFlowIdError) -> Self {
        invalid(error)
    }
}

impl From<grainline_collective::Error> for Failure {
    fn from(error: grainline_collective::Error) -> Self {
        use grainline_collective::Error::*;
        let rank = error.rank();
        let class = match error {
            Flow(error) => return error.into(),
            Device(error) => return error.into(),
            TimedOut { .. } => "TimedOut",
            Invalid(_) => "InvalidInput",
            Interrupted => "Closed",
            _ if rank.is_some() => "PeerError",
            _ => "Error",
        };
        raise(class, error, rank)
    }
}
