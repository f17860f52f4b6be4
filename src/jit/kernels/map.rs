use super::Kernel;
use super::axes::{axes_of, each_element, merged};
use super::element::{read_scalar, write_scalar};
use crate::jit::{DType, Elementwise, Layout, Scalar, math};

/// `out` may be the very buffer of a row-major argument of its own dtype.
pub fn map(op: Elementwise, args: &[(DType, Layout)]) -> Kernel {
    let dtypes: Vec<_> = args.iter().map(|arg| arg.0).collect();
    let result = match op {
        Elementwise::Compare(_) => DType::Bool,
        Elementwise::Convert(to) => to,
        _ => dtypes[dtypes.len() - 1],
    };
    let out = Layout::row_major(&args[0].1.shape);
    let mut operands = vec![(result.bytes(), &out)];
    operands.extend(args.iter().map(|(dtype, layout)| (dtype.bytes(), layout)));
    // SAFETY: each turn points at one element of each operand.
    each_element(merged(axes_of(&operands)), move |at| unsafe {
        let mut values = [Scalar::Int(0); 3];
        for (i, &dtype) in dtypes.iter().enumerate() {
            values[i] = read_scalar(dtype, at.args[i]);
        }
        write_scalar(result, at.out, math::apply(op, &values));
    })
}
