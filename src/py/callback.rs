//! A Python function as an operation of a compiled program.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::{coerce, slice_to_array};
use crate::jit::{Derivative, External, Fault, Slice, SliceMut, Type};

pub struct Callback {
    pub name: String,
    pub function: Py<PyAny>,
    pub args: Vec<Type>,
    pub results: Vec<Type>,
    pub derivative: Derivative,
}

impl External for Callback {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn result_types(&self) -> &[Type] {
        &self.results
    }

    fn derivative(&self) -> Derivative {
        self.derivative
    }

    fn call(&self, args: &[Slice<'_>], results: &mut [SliceMut<'_>]) -> Result<(), Fault> {
        Ok(Python::attach(|py| {
            let arrays = args.iter().zip(&self.args).map(|(&arg, ty)| slice_to_array(py, arg, &ty.shape));
            let args = PyTuple::new(py, arrays.collect::<PyResult<Vec<_>>>()?)?;
            let given: Vec<Bound<'_, PyAny>> = self.function.bind(py).call1(args)?.extract()?;
            if given.len() != results.len() {
                let message = format!("{} gave {} results, not {}", self.name, given.len(), results.len());
                return Err(PyValueError::new_err(message));
            }
            for ((result, ty), value) in results.iter_mut().zip(&self.results).zip(&given) {
                coerce(value, ty)?.iter().enumerate().for_each(|(at, element)| result.set(at, element));
            }
            Ok(())
        })?)
    }
}
