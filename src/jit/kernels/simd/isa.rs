use std::sync::LazyLock;

/// An instruction set. Later ones are better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isa {
    /// Plain Rust in 128-bit groups, which the compiler turns into NEON or SSE2.
    Portable,
    Avx2,
    Avx512,
}

#[cfg(test)]
thread_local! {
    static FORCED: std::cell::Cell<Option<Isa>> = const { std::cell::Cell::new(None) };
}

impl Isa {
    const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The best that the machine has, or a lower one that `FASTSIM_ISA` names.
    pub fn current() -> Self {
        static CHOSEN: LazyLock<Isa> = LazyLock::new(|| Isa::chosen(&std::env::var("FASTSIM_ISA").unwrap_or_default()));
        #[cfg(test)]
        if let Some(forced) = FORCED.get() {
            return forced;
        }
        *CHOSEN
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable if cfg!(target_arch = "aarch64") => "neon",
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    fn chosen(wanted: &str) -> Self {
        let named = Self::available().find(|isa| isa.name().eq_ignore_ascii_case(wanted));
        named.or(Self::available().max()).unwrap_or(Self::Portable)
    }

    fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    #[cfg(target_arch = "x86_64")]
    fn is_available(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Portable => true,
            Self::Avx2 => has!("avx2") && has!("fma"),
            Self::Avx512 => Self::Avx2.is_available() && has!("avx512f") && has!("avx512dq") && has!("avx512vl"),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn is_available(self) -> bool {
        self == Self::Portable
    }

    /// Runs `test` once in each instruction set that the machine has.
    #[cfg(test)]
    pub fn each(mut test: impl FnMut()) {
        for isa in Self::available() {
            FORCED.set(Some(isa));
            test();
        }
        FORCED.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::Isa;

    #[test]
    fn only_an_available_set_can_be_chosen() {
        assert_eq!(Isa::chosen(&Isa::Portable.name().to_uppercase()), Isa::Portable);
        for wanted in ["", "avx512", "unknown"] {
            assert_eq!(Some(Isa::chosen(wanted)), Isa::available().max());
        }
    }
}
