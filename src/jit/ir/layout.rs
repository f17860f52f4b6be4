use smallvec::SmallVec;

use super::Shape;

pub type Strides = SmallVec<[isize; 4]>;

/// Where each element of a tensor lies in a flat run of elements: `offset + Σ index·stride`.
///
/// This one form covers reshapes, transposes, slices, flips, broadcasts and sliding windows.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: usize,
    pub shape: Shape,
    pub strides: Strides,
}

impl Layout {
    pub fn row_major(shape: &[usize]) -> Self {
        let mut strides: Strides = smallvec::smallvec![0; shape.len()];
        let mut step = 1isize;
        for (stride, &length) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step = step.wrapping_mul(length as isize);
        }
        Self { offset: 0, shape: shape.into(), strides }
    }

    /// The row-major tensor that starts at `offset`.
    pub fn run(offset: usize, shape: &[usize]) -> Self {
        Self { offset, ..Self::row_major(shape) }
    }

    pub fn size(&self) -> usize {
        self.shape.iter().fold(1, |size, &length| size.saturating_mul(length))
    }

    /// Whether the elements follow one another in row-major order, from any offset.
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        self.size() == 0
            || self.axes().rev().all(|(length, stride)| {
                let fits = length == 1 || stride == step;
                step = step.wrapping_mul(length as isize);
                fits
            })
    }

    /// `(length, stride)` of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether every position is below `size`.
    pub fn fits_in(&self, size: usize) -> bool {
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for (length, stride) in self.axes() {
            let reach = (length as i128 - 1).saturating_mul(stride as i128);
            low = low.saturating_add(reach.min(0));
            high = high.saturating_add(reach.max(0));
        }
        self.shape.len() == self.strides.len() && (self.size() == 0 || (low >= 0 && high < size as i128))
    }

    /// The position of the element that is number `flat` in row-major order.
    pub fn position(&self, mut flat: usize) -> usize {
        let mut position = self.offset as isize;
        for (length, stride) in self.axes().rev() {
            position += (flat % length) as isize * stride;
            flat /= length;
        }
        position as usize
    }

    /// Every position, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let merged = self.merged();
        let mut index: Shape = smallvec::smallvec![0; merged.shape.len()];
        let mut next = self.offset as isize;
        (0..self.size()).map(move |_| {
            let position = next;
            for (at, (length, stride)) in index.iter_mut().zip(merged.axes()).rev() {
                *at += 1;
                next += stride;
                if *at < length {
                    break;
                }
                *at = 0;
                next -= stride * length as isize;
            }
            position as usize
        })
    }

    /// The same positions in the same order, on as few axes as possible.
    pub fn merged(&self) -> Self {
        let (mut shape, mut strides) = (Shape::new(), Strides::new());
        for (length, stride) in self.axes().filter(|&(length, _)| length != 1) {
            match (shape.last_mut(), strides.last_mut()) {
                (Some(outer), Some(outer_stride)) if *outer_stride == stride.wrapping_mul(length as isize) => {
                    *outer *= length;
                    *outer_stride = stride;
                }
                _ => {
                    shape.push(length);
                    strides.push(stride);
                }
            }
        }
        Self { offset: self.offset, shape, strides }
    }

    /// One layout that does what viewing through `self` and then through `outer` does, if any.
    pub fn then(&self, outer: &Self) -> Option<Self> {
        if outer.size() == 0 {
            return Some(Self::row_major(&outer.shape));
        }
        let inner = self.merged();
        let steps = Self::row_major(&inner.shape).strides;
        // Per inner axis, the least and greatest index that `outer` reaches. Neither may wrap round.
        let start = |(&step, &length): (&isize, &usize)| outer.offset as isize / step % length as isize;
        let mut reach: SmallVec<[_; 4]> = steps.iter().zip(&inner.shape).map(start).map(|at| (at, at)).collect();
        let mut strides = Strides::new();
        for (length, stride) in outer.axes() {
            if length == 1 || stride == 0 {
                strides.push(0);
                continue;
            }
            let axis = steps.iter().position(|step| stride % step == 0)?;
            let hop = stride / steps[axis];
            let travel = hop * (length as isize - 1);
            reach[axis] = (reach[axis].0 + travel.min(0), reach[axis].1 + travel.max(0));
            if reach[axis].0 < 0 || reach[axis].1 >= inner.shape[axis] as isize {
                return None;
            }
            strides.push(hop * inner.strides[axis]);
        }
        Some(Self { offset: inner.position(outer.offset), shape: outer.shape.clone(), strides })
    }

    /// The same layout in the one spelling that hash-consing compares.
    pub fn canonical(mut self) -> Self {
        if self.size() == 0 {
            return Self::row_major(&self.shape);
        }
        if self.is_contiguous() {
            return Self::run(self.offset, &self.shape);
        }
        for (stride, _) in self.strides.iter_mut().zip(&self.shape).filter(|(_, length)| **length == 1) {
            *stride = 0;
        }
        self
    }
}
