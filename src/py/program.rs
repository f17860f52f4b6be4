//! Calling compiled code from Python.

use std::sync::{Arc, Mutex};

use numpy::npyffi::{NPY_ARRAY_ALIGNED, NPY_ARRAY_C_CONTIGUOUS};
use numpy::{Element, PyArray1, PyArray2, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use super::arrays::coerce;
use super::function::PyFunction;
use crate::jit::{DType, Fault, Program, Slice, SliceMut, Type, Workspace};

pub type Few<T> = SmallVec<[T; 4]>;

#[pyclass(name = "Program", module = "fastsim._native", frozen)]
pub struct PyProgram {
    pub program: Arc<Program>,
    /// Calls from other threads, and from callbacks, find this taken and allocate their own.
    workspace: Mutex<Workspace>,
}

pub fn check_count(types: &[Type], given: usize) -> PyResult<()> {
    if types.len() == given {
        return Ok(());
    }
    Err(PyTypeError::new_err(format!("expected {} arguments, got {given}", types.len())))
}

/// The elements of an array of `size` of them, if they lie in a row.
pub fn elements<'a, T: Element>(value: &'a Bound<'_, PyAny>, size: usize) -> Option<&'a [T]> {
    let array = value.cast_exact::<PyArrayDyn<T>>().ok()?;
    let plain = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED;
    // SAFETY: `value` keeps the array alive for `'a`, and its flags promise `size` aligned elements in a row.
    unsafe {
        let fits = (*array.as_array_ptr()).flags & plain == plain && array.len() == size;
        fits.then(|| std::slice::from_raw_parts(array.data(), size))
    }
}

/// The elements of an array that already has the right type, size and order.
pub fn borrow<'a>(value: &'a Bound<'_, PyAny>, ty: &Type) -> Option<Slice<'a>> {
    match ty.dtype {
        DType::F64 => elements(value, ty.size()).map(Slice::F64),
        DType::F32 => elements(value, ty.size()).map(Slice::F32),
        DType::I64 | DType::Tape => elements(value, ty.size()).map(Slice::I64),
        DType::Bool => elements(value, ty.size()).map(Slice::Bool),
    }
}

/// A new array and its elements, which the caller must fill before Python sees the array, and then let go of.
#[inline]
fn blank<'py, T: Element>(py: Python<'py>, ty: &Type) -> (Bound<'py, PyAny>, &'py mut [T]) {
    // SAFETY: the array is new, so nothing else refers to its elements, and they are plain numbers.
    unsafe {
        let array = match ty.shape[..] {
            [length] => PyArray1::<T>::new(py, length, false).into_any().cast_into_unchecked(),
            [rows, columns] => PyArray2::<T>::new(py, [rows, columns], false).into_any().cast_into_unchecked(),
            _ => PyArrayDyn::<T>::new(py, &ty.shape[..], false),
        };
        let elements = std::slice::from_raw_parts_mut(array.data(), ty.size());
        (array.into_any(), elements)
    }
}

fn allocate<'py>(py: Python<'py>, ty: &Type) -> (Bound<'py, PyAny>, SliceMut<'py>) {
    fn of<'py, T: Element>(
        py: Python<'py>,
        ty: &Type,
        wrap: fn(&'py mut [T]) -> SliceMut<'py>,
    ) -> (Bound<'py, PyAny>, SliceMut<'py>) {
        let (array, elements) = blank(py, ty);
        (array, wrap(elements))
    }
    match ty.dtype {
        DType::F64 => of(py, ty, SliceMut::F64),
        DType::F32 => of(py, ty, SliceMut::F32),
        DType::I64 | DType::Tape => of(py, ty, SliceMut::I64),
        DType::Bool => of(py, ty, SliceMut::Bool),
    }
}

impl PyProgram {
    pub fn new(program: Program) -> Self {
        Self { program: Arc::new(program), workspace: Mutex::default() }
    }

    pub fn run<'py>(&self, py: Python<'py>, args: &[Slice<'_>]) -> PyResult<Few<Bound<'py, PyAny>>> {
        let program = &*self.program;
        let (arrays, mut results): (Few<_>, Few<_>) = program.result_types().iter().map(|ty| allocate(py, ty)).unzip();
        self.in_workspace(py, |workspace| program.call(args, &mut results, workspace))?;
        Ok(arrays)
    }

    /// As `run`, for a program from one float64 array to another.
    #[inline]
    pub fn run_plain<'py>(&self, py: Python<'py>, arg: &[f64]) -> PyResult<Bound<'py, PyAny>> {
        let (array, result) = blank(py, &self.program.result_types()[0]);
        self.in_workspace(py, |workspace| self.program.call_f64([arg], [result], workspace))?;
        Ok(array)
    }

    #[inline]
    fn in_workspace(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Workspace) -> Result<(), Fault> + Send,
    ) -> Result<(), Fault> {
        let call = || match self.workspace.try_lock() {
            Ok(mut kept) => work(&mut kept),
            Err(_) => work(&mut self.program.workspace()),
        };
        if self.program.is_slow() { py.detach(call) } else { call() }
    }
}

#[pymethods]
impl PyProgram {
    #[pyo3(signature = (*args))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, types) = (args.py(), self.program.arg_types());
        check_count(types, args.len())?;
        let args: Few<_> = args.iter().collect();
        let copy = |(arg, ty)| if borrow(arg, ty).is_some() { Ok(None) } else { coerce(arg, ty).map(Some) };
        let copies = args.iter().zip(types).map(copy).collect::<PyResult<Few<_>>>()?;
        let slices = args.iter().zip(types).zip(&copies).map(|((arg, ty), copy)| match copy {
            Some(tensor) => Some(tensor.storage().as_slice()),
            None => borrow(arg, ty),
        });
        let slices: Option<Few<_>> = slices.collect();
        PyTuple::new(
            py,
            self.run(py, &slices.ok_or_else(|| PyTypeError::new_err("an argument changed during the call"))?)?,
        )
    }

    #[getter]
    fn function(&self) -> PyFunction {
        PyFunction(self.program.function().clone())
    }

    #[getter]
    fn workspace_bytes(&self) -> usize {
        self.program.workspace_bytes()
    }
}
