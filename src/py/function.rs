//! Finished functions and their transformations.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::{coerce, to_array, type_to_pair};
use super::program::{PyProgram, check_count};
use crate::jit::{Function, Program, Type, interp};

#[pyclass(name = "Function", module = "fastsim._native", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct PyFunction(pub Function);

type Pairs<'py> = Vec<(&'static str, Bound<'py, PyTuple>)>;

fn pairs<'py>(py: Python<'py>, types: &[Type]) -> PyResult<Pairs<'py>> {
    types.iter().map(|ty| type_to_pair(py, ty)).collect()
}

#[pymethods]
impl PyFunction {
    #[getter]
    fn param_types<'py>(&self, py: Python<'py>) -> PyResult<Pairs<'py>> {
        pairs(py, self.0.param_types())
    }

    #[getter]
    fn result_types<'py>(&self, py: Python<'py>) -> PyResult<Pairs<'py>> {
        pairs(py, &self.0.result_types())
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn compile(&self, py: Python<'_>) -> PyResult<PyProgram> {
        Ok(PyProgram::new(py.detach(|| Program::compile(&self.0))?))
    }

    #[pyo3(signature = (*args))]
    fn interpret<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let types = self.0.param_types();
        check_count(types, args.len())?;
        let tensors = args.iter().zip(types).map(|(arg, ty)| coerce(&arg, ty)).collect::<PyResult<Vec<_>>>()?;
        interp::interpret(&self.0, &tensors)?.iter().map(|result| to_array(args.py(), result)).collect()
    }
}
