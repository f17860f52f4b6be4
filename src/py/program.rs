//! Calling compiled code from Python, at the least cost per call.

use std::sync::{Arc, Mutex, OnceLock};

use numpy::npyffi::{NPY_ARRAY_ALIGNED, NPY_ARRAY_C_CONTIGUOUS};
use numpy::{Element, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyList, PyTuple};
use smallvec::SmallVec;

use super::arrays::coerce;
use super::function::PyFunction;
use crate::jit::{DType, Program, Scalar, Slice, SliceMut, Type, Workspace};

type Few<T> = SmallVec<[T; 4]>;
type Floats = SmallVec<[f64; 16]>;

#[pyclass(name = "Program", module = "fastsim._native", frozen)]
pub struct PyProgram {
    pub program: Arc<Program>,
    /// Calls from other threads, and from callbacks, find this taken and allocate their own.
    workspace: Mutex<Option<Workspace>>,
}

pub fn check_count(types: &[Type], given: usize) -> PyResult<()> {
    if types.len() == given {
        return Ok(());
    }
    Err(PyTypeError::new_err(format!("expected {} arguments, got {given}", types.len())))
}

/// The elements of an array of `size` of them, if they lie in a row.
fn elements<'a, T: Element>(value: &'a Bound<'_, PyAny>, size: usize) -> Option<&'a [T]> {
    let array = value.cast_exact::<PyArrayDyn<T>>().ok()?;
    let plain = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED;
    // SAFETY: `value` keeps the array alive for `'a`, and its flags promise `size` aligned elements in a row.
    unsafe {
        let fits = (*array.as_array_ptr()).flags & plain == plain && array.len() == size;
        fits.then(|| std::slice::from_raw_parts(array.data(), size))
    }
}

/// The elements of an array that already has the right type, size and order.
fn borrow<'a>(value: &'a Bound<'_, PyAny>, ty: &Type) -> Option<Slice<'a>> {
    match ty.dtype {
        DType::F64 => elements(value, ty.size()).map(Slice::F64),
        DType::F32 => elements(value, ty.size()).map(Slice::F32),
        DType::I64 | DType::Tape => elements(value, ty.size()).map(Slice::I64),
        DType::Bool => elements(value, ty.size()).map(Slice::Bool),
    }
}

/// A new array and its elements, which the caller must fill before Python sees the array, and then let go of.
fn allocate<'py>(py: Python<'py>, ty: &Type) -> (Bound<'py, PyAny>, SliceMut<'py>) {
    fn of<'py, T: Element>(
        py: Python<'py>,
        ty: &Type,
        wrap: fn(&'py mut [T]) -> SliceMut<'py>,
    ) -> (Bound<'py, PyAny>, SliceMut<'py>) {
        // SAFETY: the array is new, so nothing else refers to its elements, and they are plain numbers.
        unsafe {
            let array = PyArrayDyn::<T>::new(py, &ty.shape[..], false);
            let elements = std::slice::from_raw_parts_mut(array.data(), ty.size());
            (array.into_any(), wrap(elements))
        }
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

    fn run<'py>(&self, py: Python<'py>, args: &[Slice<'_>]) -> PyResult<Few<Bound<'py, PyAny>>> {
        let program = &*self.program;
        let (arrays, mut results): (Few<_>, Few<_>) = program.result_types().iter().map(|ty| allocate(py, ty)).unzip();
        let mut call = || match self.workspace.try_lock() {
            Ok(mut kept) => program.call(args, &mut results, kept.get_or_insert_with(|| program.workspace())),
            Err(_) => program.call(args, &mut results, &mut program.workspace()),
        };
        if program.is_slow() {
            py.detach(call)?
        } else {
            call()?
        }
        Ok(arrays)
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

/// The elements as float64, if they are an array of real numbers, a Python float, or a list or tuple of floats.
fn widened(value: &Bound<'_, PyAny>) -> Option<Floats> {
    let float = |item: &Bound<'_, PyAny>| item.cast::<PyFloat>().ok().map(|float| float.value());
    if let Ok(array) = value.cast_exact::<PyArrayDyn<f32>>()
        && let Some(singles) = elements::<f32>(value, array.len())
    {
        Some(singles.iter().map(|&single| f64::from(single)).collect())
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        list.iter().map(|item| float(&item)).collect()
    } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
        tuple.iter().map(|item| float(&item)).collect()
    } else if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
        let copy =
            b"fiu".contains(&array.dtype().kind()).then(|| coerce(value, &Type::new(DType::F64, &[array.len()])));
        Some(copy?.ok()?.iter().map(Scalar::float).collect())
    } else {
        float(value).map(|float| [float][..].into())
    }
}

impl PyProgram {
    /// `None` unless each argument is the array that the program takes, or plainly becomes it.
    fn try_call<'py>(&self, args: &Bound<'py, PyTuple>) -> Option<PyResult<Bound<'py, PyAny>>> {
        let (py, types) = (args.py(), self.program.arg_types());
        let given: Few<_> = args.iter().collect();
        if given.len() != types.len() {
            return None;
        }
        let arrays = match given.iter().zip(types).map(|(arg, ty)| borrow(arg, ty)).collect::<Option<Few<_>>>() {
            Some(slices) => self.run(py, &slices),
            None => {
                let copy = |(arg, ty): (_, &Type)| match borrow(arg, ty) {
                    Some(_) => Some(Floats::new()),
                    None => widened(arg).filter(|floats| ty.dtype == DType::F64 && floats.len() == ty.size()),
                };
                let copies = given.iter().zip(types).map(copy).collect::<Option<Few<_>>>()?;
                let slices = given.iter().zip(types).zip(&copies);
                self.run(
                    py,
                    &slices.map(|((arg, ty), copy)| borrow(arg, ty).unwrap_or(Slice::F64(copy))).collect::<Few<_>>(),
                )
            }
        };
        Some(arrays.and_then(|mut arrays| match arrays.len() {
            1 => Ok(arrays.remove(0)),
            _ => Ok(PyTuple::new(py, arrays)?.into_any()),
        }))
    }
}

/// A base class whose `__call__` and `jacobian` reach compiled code without running any Python.
#[pyclass(module = "fastsim._native", subclass, frozen)]
#[derive(Default)]
pub struct FastCall {
    call: OnceLock<Py<PyProgram>>,
    jacobian: OnceLock<Py<PyProgram>>,
}

fn dispatch<'py>(
    owner: &Bound<'py, FastCall>,
    (shortcut, fallback): (&OnceLock<Py<PyProgram>>, &str),
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let quick = shortcut
        .get()
        .filter(|_| kwargs.is_none() && !args.is_empty())
        .and_then(|program| program.get().try_call(args));
    quick.unwrap_or_else(|| owner.call_method(fallback, args, kwargs))
}

#[pymethods]
impl FastCall {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dispatch(slf, (&slf.get().call, "_call"), args, kwargs)
    }

    /// jacobian(*args, wrt=0): all outputs, stacked, by the argument at that position or the input of that name.
    #[pyo3(signature = (*args, **kwargs))]
    fn jacobian<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dispatch(slf, (&slf.get().jacobian, "_jacobian"), args, kwargs)
    }

    fn _bind_call(&self, program: Py<PyProgram>) {
        self.call.get_or_init(|| program);
    }

    fn _bind_jacobian(&self, program: Py<PyProgram>) {
        self.jacobian.get_or_init(|| program);
    }
}
