//! Integration methods, built from the coefficients in `fastsim.solvers`.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::sim::solver::{Method, RosenbrockTableau, Tableau};

#[pyclass(name = "Method", module = "fastsim._native", frozen)]
pub struct PyMethod(pub Arc<Method>);

type Rows = Vec<Vec<f64>>;

#[pymethods]
impl PyMethod {
    #[staticmethod]
    fn runge_kutta(order: u32, a: Rows, b: Vec<f64>, error: Vec<f64>) -> PyResult<Self> {
        Ok(Self(Arc::new(Method::RungeKutta(Arc::new(Tableau::new(order, &a, &b, &error)?)))))
    }

    #[staticmethod]
    fn rosenbrock(order: u32, gamma: f64, a: Rows, c: Rows, dense: Rows, stand_in: &Self) -> PyResult<Self> {
        Ok(Self(Arc::new(Method::rosenbrock(RosenbrockTableau::new(order, gamma, &a, &c, &dense)?, &stand_in.0))))
    }

    #[staticmethod]
    fn bdf(lowest: u32, highest: u32, adaptive: bool, starter: &Self) -> PyResult<Self> {
        Ok(Self(Arc::new(Method::bdf(lowest, highest, adaptive, &starter.0)?)))
    }
}
