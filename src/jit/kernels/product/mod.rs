use super::Kernel;
use super::element::{Number, for_number};
use crate::jit::{Binary, DType, Data, Elementwise, Layout, Tensor, Unary};

#[derive(Debug, Clone)]
pub enum Factor {
    Memory(Layout),
    /// Packed or kept by the kernel, so its pointer is unused. Here the layout's offset counts.
    Constant(Tensor, Layout),
}

/// `out = activation(a·b + addend)`, of rank 2 or 3 as `Op::MatMul`.
#[derive(Debug, Clone)]
pub struct Product {
    pub dtype: DType,
    pub a: Factor,
    pub b: Factor,
    pub scaled: bool,
    /// The third argument, in the result's shape. If row-major it may be `out` itself.
    pub addend: Option<Factor>,
    pub activation: Option<Unary>,
}

impl Factor {
    fn layout(&self) -> &Layout {
        let (Self::Memory(layout) | Self::Constant(_, layout)) = self;
        layout
    }

    fn in_full(&self, dtype: DType) -> Self {
        match self {
            Self::Constant(tensor, layout) => Self::Constant(tensor.converted(dtype).stored_in_full(), layout.clone()),
            memory => memory.clone(),
        }
    }

    unsafe fn get<T: Copy>(&self, given: *const u8, index: [usize; 3]) -> T {
        let start: *const T = match self {
            Self::Memory(_) => given.cast(),
            Self::Constant(tensor, layout) => match tensor.storage() {
                Data::F64(data) => data.as_ptr().add(layout.offset).cast(),
                Data::F32(data) => data.as_ptr().add(layout.offset).cast(),
                Data::I64(data) => data.as_ptr().add(layout.offset).cast(),
                Data::Bool(data) => data.as_ptr().add(layout.offset).cast(),
            },
        };
        let strides = self.layout().strides.iter().rev();
        *start.offset(strides.zip(index.iter().rev()).map(|(stride, &i)| stride * i as isize).sum())
    }
}

pub fn product(product: Product) -> Kernel {
    fn plan<T: Number>(product: Product) -> Kernel {
        let Product { dtype, scaled, activation, .. } = product;
        let (a, b) = (product.a.in_full(dtype), product.b.in_full(dtype));
        let addend = product.addend.map(|addend| addend.in_full(dtype));
        let rank = a.layout().shape.len();
        let (m, k, n) = (a.layout().shape[rank - 2], a.layout().shape[rank - 1], b.layout().shape[rank - 1]);
        let size = a.layout().size() / k * n;
        let times = if scaled { Binary::Scale } else { Binary::Mul };
        let finish = activation.map(|op| super::map(Elementwise::Unary(op), &[(dtype, Layout::row_major(&[size]))]));
        // SAFETY: every index is within its operand's shape.
        Kernel::from_fn(move |at| unsafe {
            for flat in 0..size {
                let (batch, i, j) = (flat / n / m, flat / n % m, flat % n);
                let start = addend.as_ref().map_or(T::from_f64(0.0), |c| c.get(at.args[2], [batch, i, j]));
                let term = |l| a.get::<T>(at.args[0], [batch, i, l]).combine(times, b.get(at.args[1], [batch, l, j]));
                *at.out.cast::<T>().add(flat) = (0..k).fold(start, |sum, l| sum.combine(Binary::Add, term(l)));
            }
            if let Some(finish) = &finish {
                finish.run(super::kernel::Operands { args: [at.out.cast_const(); 3], ..at });
            }
        })
    }
    for_number!(product.dtype, plan(product))
}
