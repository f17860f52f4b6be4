//! Weight decay leaves subnormal float32 weights, each of which costs a processor a hundred cycles or more.
//! In float64 they are ordinary numbers, so such a product is computed there and rounded.

use super::{Factor, Product, product};
use crate::jit::kernels::steps::{Place, Steps};
use crate::jit::kernels::{Kernel, map};
use crate::jit::{DType, Data, Elementwise, Layout};

pub fn has_subnormal_weights(factor: &Factor) -> bool {
    let Factor::Constant(tensor, layout) = factor else { return false };
    let Data::F32(data) = tensor.storage() else { return false };
    let reach =
        |pick: fn(isize, isize) -> isize| layout.axes().map(|(n, stride)| pick(0, (n as isize - 1) * stride)).sum();
    let [first, last] = [isize::min, isize::max].map(|pick| layout.offset.saturating_add_signed(reach(pick)));
    data[first..=last].iter().fold(false, |found, weight| found | weight.is_subnormal())
}

pub fn in_double_precision(single: Product) -> Kernel {
    let mut shape = single.a.layout().shape.clone();
    let last = shape.len() - 1;
    shape[last] = single.b.layout().shape[last];

    let (mut steps, mut places) = (Steps::default(), Place::ARGS);
    let mut widened = |arg: usize, factor| match factor {
        Factor::Constant(tensor, layout) => Factor::Constant(tensor.converted(DType::F64), layout),
        Factor::Memory(layout) => {
            let wide = Layout::row_major(&layout.shape);
            places[arg] = steps.temporary(wide.size() * size_of::<f64>());
            steps.push(
                map(Elementwise::Convert(DType::F64), &[(DType::F32, layout)]),
                places[arg],
                &[Place::ARGS[arg]],
            );
            Factor::Memory(wide)
        }
    };
    let (a, b, addend) = (widened(0, single.a), widened(1, single.b), single.addend.map(|c| widened(2, c)));
    let result = Layout::row_major(&shape);
    let sums = steps.temporary(result.size() * size_of::<f64>());
    steps.push(product(Product { dtype: DType::F64, a, b, addend, ..single }), sums, &places);
    steps.push(map(Elementwise::Convert(DType::F32), &[(DType::F64, result)]), Place::OUT, &[sums]);
    steps.finish()
}
