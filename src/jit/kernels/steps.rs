//! Kernels that are made of other kernels, with temporaries in scratch space.

use std::num::NonZero;
use std::sync::Arc;

use super::kernel::{Kernel, Operands};
use super::simd::WIDEST;

/// An address, relative to one of the pointers of the whole kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    base: Base,
    offset: isize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Base {
    Out,
    A,
    B,
    C,
    Scratch,
    Zero,
}

impl Place {
    pub const OUT: Self = Self::at(Base::Out);
    pub const ARGS: [Self; 3] = [Self::at(Base::A), Self::at(Base::B), Self::at(Base::C)];

    const fn at(base: Base) -> Self {
        Self { base, offset: 0 }
    }

    pub fn moved(self, bytes: isize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

#[derive(Default)]
pub struct Steps {
    steps: Vec<(Kernel, [Place; 4])>,
    temporary_bytes: usize,
    kept: Vec<Arc<dyn Send + Sync>>,
}

impl Steps {
    pub fn temporary(&mut self, bytes: usize) -> Place {
        let place = Place::at(Base::Scratch).moved(self.temporary_bytes as isize);
        self.temporary_bytes += bytes.next_multiple_of(WIDEST);
        place
    }

    /// The place of `data`, which must stay valid as long as `owner`.
    pub fn keep(&mut self, owner: Arc<dyn Send + Sync>, data: *const u8) -> Place {
        self.kept.push(owner);
        Place::at(Base::Zero).moved(data.expose_provenance() as isize)
    }

    pub fn push(&mut self, kernel: Kernel, out: Place, args: &[Place]) {
        let [a, b, c] = std::array::from_fn(|i| args.get(i).copied().unwrap_or(Place::ARGS[i]));
        self.steps.push((kernel, [out, a, b, c]));
    }

    pub fn finish(mut self) -> Kernel {
        if let [(_, [Place::OUT, args @ ..])] = self.steps[..]
            && args.iter().zip(Place::ARGS).all(|(&place, own)| place == own || place.base == Base::Zero)
        {
            let kernel = self.steps.remove(0).0;
            return if args == Place::ARGS { kernel } else { self.with_fixed(kernel, args) };
        }
        let inner_bytes = self.steps.iter().map(|(kernel, _)| kernel.scratch_bytes).max().unwrap_or(0);
        let scratch_bytes = self.temporary_bytes + inner_bytes;
        // SAFETY: each step was planned for its places, and its own scratch space follows the temporaries.
        Kernel::from_fn(move |at| unsafe { self.run(at) }).with_scratch(scratch_bytes)
    }

    /// The usual layer of a network is one step with constant arguments, and small ones feel every instruction.
    fn with_fixed(self, kernel: Kernel, args: [Place; 3]) -> Kernel {
        let fixed = args.map(|place| NonZero::new(place.offset.cast_unsigned()));
        let (scratch_bytes, kept) = (kernel.scratch_bytes, self.kept);
        let bound = Kernel::from_fn(move |at| {
            let _alive = &kept;
            let arg =
                |i: usize| fixed[i].map_or(at.args[i], |address| std::ptr::with_exposed_provenance(address.get()));
            // SAFETY: the kernel was planned for these places.
            unsafe { kernel.run(Operands { args: [arg(0), arg(1), arg(2)], ..at }) }
        });
        bound.with_scratch(scratch_bytes)
    }

    #[inline(always)]
    unsafe fn run(&self, Operands { out, args: [a, b, c], scratch }: Operands) {
        let bases =
            [out.cast_const(), a, b, c, scratch.cast_const(), std::ptr::null()].map(<*const u8>::expose_provenance);
        let address = |place: &Place| {
            std::ptr::with_exposed_provenance::<u8>(bases[place.base as usize].wrapping_add_signed(place.offset))
        };
        let scratch = scratch.wrapping_add(self.temporary_bytes);
        for (kernel, [out, a, b, c]) in &self.steps {
            kernel.run(Operands { out: address(out).cast_mut(), args: [address(a), address(b), address(c)], scratch });
        }
    }
}
