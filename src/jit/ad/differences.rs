//! Jacobians of external functions, by central differences.

use std::sync::Arc;

use crate::jit::{
    Builder, DType, Data, Derivative, Extern, External, Fault, Op, Result, Scalar, Slice, SliceMut, Type, Value,
};

/// Per result, its Jacobian by one argument as an f64 matrix.
pub fn jacobians(b: &mut Builder, external: &Extern, args: &[Value], by: usize) -> Result<Vec<Value>> {
    let columns = b.size(args[by]);
    let types = external.0.result_types().iter().map(|ty| Type::new(DType::F64, &[ty.size(), columns])).collect();
    let differenced = Differenced { function: external.clone(), by, types };
    Ok(b.emit_many(Op::Extern(Extern(Arc::new(differenced))), args)?.to_vec())
}

/// `matrix · d`, in the type and shape of `like`.
pub fn apply(b: &mut Builder, matrix: Value, d: Value, like: Value) -> Result<Value> {
    let d = b.flatten(d).and_then(|flat| b.convert(flat, DType::F64))?;
    let product = b.scaled_matmul(matrix, d)?;
    let product = b.convert(product, b.dtype(like))?;
    b.reshape(product, &b.shape(like))
}

struct Differenced {
    function: Extern,
    by: usize,
    types: Vec<Type>,
}

impl Differenced {
    /// The results with one element of the argument set to `x`, and `x` as its type holds it.
    fn probe(&self, args: &[Slice<'_>], column: usize, x: f64) -> Result<(f64, Vec<Data>), Fault> {
        let original = args[self.by];
        let element = |at| if at == column { Scalar::Float(x) } else { original.get(at) };
        let moved = Data::collect(original.dtype(), (0..original.len()).map(element));
        let mut args = args.to_vec();
        args[self.by] = moved.as_slice();
        let mut results: Vec<_> = self.function.0.result_types().iter().map(Data::zeros).collect();
        self.function.0.call(&args, &mut results.iter_mut().map(Data::as_mut_slice).collect::<Vec<_>>())?;
        Ok((moved.as_slice().get(column).float(), results))
    }
}

impl External for Differenced {
    fn name(&self) -> String {
        format!("differences of {}", self.function.0.name())
    }

    fn result_types(&self) -> &[Type] {
        &self.types
    }

    fn derivative(&self) -> Derivative {
        Derivative::Differenced
    }

    fn call(&self, args: &[Slice<'_>], jacobians: &mut [SliceMut<'_>]) -> Result<(), Fault> {
        let by = args[self.by];
        let epsilon = if by.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        for column in 0..by.len() {
            let x = by.get(column).float();
            // The step shrinks with small arguments, so that it seldom crosses zero and leaves the domain.
            let step = epsilon.cbrt() * x.abs().max(1e-2);
            let ((high, above), (low, below)) =
                (self.probe(args, column, x + step)?, self.probe(args, column, x - step)?);
            for ((jacobian, above), below) in jacobians.iter_mut().zip(&above).zip(&below) {
                for row in 0..above.as_slice().len() {
                    let rise = above.as_slice().get(row).float() - below.as_slice().get(row).float();
                    jacobian.set(row * by.len() + column, Scalar::Float(rise / (high - low)));
                }
            }
        }
        Ok(())
    }
}
