//! The form between the IR and Cranelift: statements over registers and addresses.

use smallvec::SmallVec;

use crate::jit::kernels::Kernel;
use crate::jit::{DType, Elementwise, Scalar};

/// A scalar variable. Only the results of branches and the values that loops carry are assigned twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reg(pub u32);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operand {
    Reg(Reg),
    Constant(DType, Scalar),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Workspace,
    /// That entry of the caller's table: the arguments, then the results.
    Caller(u32),
    /// Address zero, for data that the program owns.
    Absolute,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    pub offset: usize,
}

impl Address {
    pub const NULL: Self = Self { base: Base::Absolute, offset: 0 };

    pub fn in_workspace(offset: usize) -> Self {
        Self { base: Base::Workspace, offset }
    }

    pub fn element(self, dtype: DType, position: usize) -> Self {
        Self { offset: self.offset + position * dtype.bytes(), ..self }
    }
}

/// An address, plus a number of bytes that is known at run time.
#[derive(Debug, Clone, Copy)]
pub struct Location {
    pub address: Address,
    pub shift: Option<Operand>,
}

impl From<Address> for Location {
    fn from(address: Address) -> Self {
        Self { address, shift: None }
    }
}

pub enum Step {
    Compute {
        out: Reg,
        op: Elementwise,
        args: SmallVec<[Operand; 3]>,
    },
    Move {
        out: Reg,
        from: Operand,
    },
    Load {
        out: Reg,
        from: Location,
    },
    Store {
        to: Location,
        from: Operand,
    },
    /// The pointers are the kernel's `out`, `a`, `b`, `c` and `scratch`.
    Kernel {
        kernel: Kernel,
        pointers: [Address; 5],
    },
    /// Calls the program's host operation of that number with a table of the pointers, built at `table`.
    Host {
        operation: usize,
        table: Address,
        pointers: Vec<Address>,
    },
    /// Faults with the program's message of that number unless `ok`.
    Check {
        ok: Operand,
        message: usize,
    },
    If {
        condition: Operand,
        branches: [Vec<Step>; 2],
    },
    /// While `go` and `counter < trips`: the body, then `counter += 1`. A trip is charged `cost` towards
    /// the next check for an interrupt.
    Loop {
        counter: Reg,
        trips: Operand,
        go: Reg,
        body: Vec<Step>,
        cost: usize,
    },
    /// Runs the outlined function of that number.
    Call(usize),
}

impl Step {
    pub fn nested(&self) -> &[Vec<Step>] {
        match self {
            Self::If { branches, .. } => branches,
            Self::Loop { body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub fn nested_mut(&mut self) -> &mut [Vec<Step>] {
        match self {
            Self::If { branches, .. } => branches,
            Self::Loop { body, .. } => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    /// Visits each register that this step or a nested one reads or writes.
    pub fn visit_regs(&self, visit: &mut impl FnMut(Reg)) {
        let operands: SmallVec<[Operand; 4]> = match self {
            Self::Compute { out, args, .. } => args.iter().copied().chain([Operand::Reg(*out)]).collect(),
            Self::Move { out, from } => [Operand::Reg(*out), *from][..].into(),
            Self::Load { out, from } => from.shift.into_iter().chain([Operand::Reg(*out)]).collect(),
            Self::Store { to, from } => to.shift.into_iter().chain([*from]).collect(),
            Self::Check { ok: flag, .. } | Self::If { condition: flag, .. } => [*flag][..].into(),
            Self::Loop { counter, trips, go, .. } => [Operand::Reg(*counter), *trips, Operand::Reg(*go)][..].into(),
            Self::Kernel { .. } | Self::Host { .. } | Self::Call(_) => SmallVec::new(),
        };
        for operand in operands {
            if let Operand::Reg(reg) = operand {
                visit(reg);
            }
        }
        self.nested().iter().flatten().for_each(|step| step.visit_regs(visit));
    }
}
