//! Ensembles, without the GIL.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray3, PyUntypedArrayMethods};
use pyo3::exceptions::{PyBaseException, PyValueError};
use pyo3::prelude::*;

use super::study::{CaseTuple, PyStudy};
use crate::sim::study::Ensemble;

#[pyclass(name = "Ensemble", module = "fastsim._native", frozen)]
pub struct PyEnsemble {
    study: PyStudy,
    ensemble: Ensemble,
}

#[pymethods]
impl PyEnsemble {
    #[new]
    fn new(study: &PyStudy, swept: PyReadonlyArray1<'_, usize>, lanes: usize) -> PyResult<Self> {
        let ensemble = Ensemble::new(study.0.clone(), study.positions(swept)?, lanes);
        Ok(Self { study: PyStudy(study.0.clone()), ensemble })
    }

    fn lanes(&self, case: CaseTuple<'_>) -> PyResult<usize> {
        Ok(self.ensemble.lanes(&self.study.case(case)?))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        case: CaseTuple<'py>,
        members: PyReadonlyArray2<'py, f64>,
        mut values: PyReadwriteArray3<'py, f64>,
        threads: usize,
        progress: Py<PyAny>,
    ) -> PyResult<Vec<(usize, Py<PyBaseException>)>> {
        let (case, count, swept) = (self.study.case(case)?, members.shape()[0], self.ensemble.swept());
        let shape = [count, self.study.0.signals().width(), case.times.len()];
        let row_major = members.is_c_contiguous() && values.is_c_contiguous();
        if members.shape()[1] != swept || values.shape() != shape || threads == 0 || !row_major {
            return Err(PyValueError::new_err("the arrays do not fit the ensemble"));
        }
        let (members, mut values) = (members.as_slice()?, values.as_slice_mut()?);
        let members: Vec<_> = (0..count).map(|k| &members[k * swept..][..swept]).collect();
        let mut values: Vec<_> = (0..count).filter_map(|_| values.split_off_mut(..shape[1] * shape[2])).collect();
        let watch =
            |done| Ok(Python::attach(|py| py.check_signals().and_then(|()| progress.call1(py, (done,)).map(drop)))?);
        let failures = py.detach(|| self.ensemble.run(&case, &members, &mut values, threads, watch))?;
        Ok(failures.into_iter().map(|(member, error)| (member, PyErr::from(error).into_value(py))).collect())
    }
}
