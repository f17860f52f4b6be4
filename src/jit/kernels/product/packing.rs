//! Constants copied into the order in which a loop reads them, and shared between kernels.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use rustc_hash::FxHashMap;

use super::pairs;
use crate::jit::kernels::simd::WIDEST;
use crate::jit::{DType, Data, Layout, Tensor};

/// Strips of `width` columns, each row-major and padded with zeros, stored as `dtype`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format {
    pub dtype: DType,
    pub width: usize,
    /// Whether float32 rows are to be joined in pairs, if their values allow it.
    pub paired: bool,
}

/// How the elements of a factor are stored, compared with the product's type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    Same,
    Singles,
    Pairs { unit: f64 },
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; WIDEST]);

pub struct Packed {
    /// Set if the rows have been joined in pairs.
    pub unit: Option<f64>,
    lines: Vec<Line>,
    format: Format,
    strips: usize,
    strip_lines: usize,
    /// Keeps the address by which the cache knows this from being reused.
    _source: Tensor,
}

/// The elements of `tensor` that `layout`, of rank 3, picks.
pub fn packed(tensor: &Tensor, layout: &Layout, format: Format) -> Arc<Packed> {
    type Cache = FxHashMap<(usize, Layout, Format), Weak<Packed>>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

    let key = (std::ptr::from_ref(tensor.storage()).addr(), layout.clone(), format);
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(packed) = cache.get(&key).and_then(Weak::upgrade) {
        return packed;
    }
    if cache.len() == cache.capacity() {
        cache.retain(|_, packed| packed.strong_count() > 0);
        let alive = cache.len();
        cache.reserve(alive);
    }
    let packed = Arc::new(Packed::new(tensor, layout, format));
    cache.insert(key, Arc::downgrade(&packed));
    packed
}

impl Packed {
    fn new(tensor: &Tensor, layout: &Layout, format: Format) -> Self {
        assert!(layout.fits_in(tensor.size()), "a constant factor reaches outside its tensor");
        let strips = layout.shape[2].div_ceil(format.width);
        // An odd number of cache lines keeps strips that are read together out of each other's cache sets.
        let strip_lines = (layout.shape[1] * format.width * format.dtype.bytes()).div_ceil(WIDEST) | 1;
        let lines = vec![Line([0; WIDEST]); layout.shape[0] * strips * strip_lines];
        let mut packed = Self { unit: None, lines, format, strips, strip_lines, _source: tensor.clone() };
        match (tensor.storage(), format.dtype) {
            (Data::F32(data), DType::F32) => packed.fill(layout, |at| data[at]),
            (Data::F32(data), DType::F64) => packed.fill(layout, |at| f64::from(data[at])),
            (Data::F64(data), DType::F64) => packed.fill(layout, |at| data[at]),
            (_, DType::F64) => packed.fill(layout, |at| tensor.get(at).float()),
            (_, DType::F32) => packed.fill(layout, |at| tensor.get(at).float() as f32),
            _ => packed.fill(layout, |at| tensor.get(at).int()),
        }
        if format.paired {
            packed.unit = packed.join_pairs(layout.shape[1], layout.shape[2]);
        }
        packed
    }

    /// Two rows of a strip are one cache line before and after.
    fn join_pairs(&mut self, rows: usize, columns: usize) -> Option<f64> {
        const WIDTH: usize = WIDEST / 8;
        assert!(self.format.dtype == DType::F32 && self.format.width == WIDTH);
        // SAFETY: any bytes are valid floats.
        let (_, lines, _) = unsafe { self.lines.align_to_mut::<[[f32; WIDTH]; 2]>() };
        let unit = pairs::unit(lines.chunks(self.strip_lines).enumerate().flat_map(|(index, strip)| {
            let filled = WIDTH.min(columns - index % self.strips * WIDTH);
            strip[..rows / 2].iter().map(move |[_, second]| &second[..filled])
        }))?;
        let (reciprocal, start) = (unit.recip(), lines.as_mut_ptr());
        for i in 0..lines.len() {
            // SAFETY: the line is aligned for words, and as large as `WIDTH` of them.
            unsafe {
                let [first, second] = start.add(i).read().map(|row| row.map(|x| f64::from(x) * reciprocal));
                start.add(i).cast::<[u64; WIDTH]>().write(std::array::from_fn(|j| pairs::joined(first[j], second[j])));
            }
        }
        Some(unit)
    }

    fn fill<T>(&mut self, layout: &Layout, element: impl Fn(usize) -> T) {
        let width = self.format.width;
        for (index, lines) in self.lines.chunks_mut(self.strip_lines).enumerate() {
            // SAFETY: `T` is a plain number, for which any bytes are valid.
            let (_, strip, _) = unsafe { lines.align_to_mut::<T>() };
            let (batch, first) = (index / self.strips, index % self.strips * width);
            let start =
                layout.offset as isize + batch as isize * layout.strides[0] + first as isize * layout.strides[2];
            let (down, right, columns) = (layout.strides[1], layout.strides[2], width.min(layout.shape[2] - first));
            for (row, i) in strip.chunks_mut(width).zip(0..layout.shape[1] as isize) {
                for (to, j) in row[..columns].iter_mut().zip(0..) {
                    *to = element((start + i * down + j * right) as usize);
                }
            }
        }
    }

    pub fn start(&self) -> *const u8 {
        self.lines.as_ptr().cast()
    }

    pub fn strip_bytes(&self) -> usize {
        self.strip_lines * WIDEST
    }

    /// In elements, within one strip.
    pub fn strides(&self) -> [isize; 3] {
        [self.strips * self.strip_bytes() / self.format.dtype.bytes(), self.format.width, 1].map(|n| n as isize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_tensor_is_shared_while_it_is_used() {
        let (tensor, layout) = (Tensor::from_f64(&[6], vec![1.0; 6]), Layout::row_major(&[1, 2, 3]));
        let pack = |width| packed(&tensor.clone(), &layout, Format { dtype: DType::F64, width, paired: false });
        let first = pack(2);
        assert!(Arc::ptr_eq(&first, &pack(2)) && !Arc::ptr_eq(&first, &pack(4)));
        let watcher = Arc::downgrade(&first);
        drop(first);
        assert!(watcher.upgrade().is_none());
    }
}
