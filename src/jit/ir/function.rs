use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{Op, Type};

/// An index into the value table of one function or builder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Values = SmallVec<[Value; 4]>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub args: Values,
    pub results: Values,
}

/// A closed, immutable function, cheap to clone. Its first values are its parameters.
#[derive(Debug, Clone)]
pub struct Function(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    parts: Parts,
    /// Kept, because hash-consing a region would otherwise walk its body at each level of nesting.
    hash: u64,
    answers: Mutex<FxHashMap<Question, Vec<bool>>>,
}

/// The name of an analysis, and the flags that it starts from.
type Question = (&'static str, Vec<bool>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts {
    types: Vec<Type>,
    params: usize,
    insts: Vec<Inst>,
    results: Vec<Value>,
}

impl Function {
    /// Trusts its input; [`Function::verify`] checks it.
    pub(in crate::jit) fn from_parts(types: Vec<Type>, params: usize, insts: Vec<Inst>, results: Vec<Value>) -> Self {
        let parts = Parts { types, params, insts, results };
        Self(Arc::new(Shared { hash: FxBuildHasher.hash_one(&parts), parts, answers: Mutex::default() }))
    }

    fn parts(&self) -> &Parts {
        &self.0.parts
    }

    /// Answers each question once. Fixed points of loops in loops would otherwise take exponential time.
    pub(in crate::jit) fn remembered(&self, question: Question, answer: impl FnOnce() -> Vec<bool>) -> Vec<bool> {
        let mut answers = self.0.answers.lock().unwrap_or_else(PoisonError::into_inner);
        answers.entry(question).or_insert_with(answer).clone()
    }

    /// The type of each value.
    pub fn types(&self) -> &[Type] {
        &self.parts().types
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.types()[value.index()]
    }

    pub fn params(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        (0..self.parts().params as u32).map(Value)
    }

    pub fn param_types(&self) -> &[Type] {
        &self.types()[..self.parts().params]
    }

    pub fn insts(&self) -> &[Inst] {
        &self.parts().insts
    }

    pub fn results(&self) -> &[Value] {
        &self.parts().results
    }

    pub fn result_types(&self) -> Vec<Type> {
        self.results().iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// How often each value is an operand or a result.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.types().len()];
        for value in self.insts().iter().flat_map(|inst| &inst.args).chain(self.results()) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// The number of instructions, nested ones included.
    pub fn size(&self) -> usize {
        self.insts().iter().map(|inst| 1 + inst.op.bodies().iter().map(Self::size).sum::<usize>()).sum()
    }

    /// Whether any instruction, at any depth, passes the test.
    pub fn contains(&self, test: &impl Fn(&Op) -> bool) -> bool {
        self.insts().iter().any(|inst| test(&inst.op) || inst.op.bodies().iter().any(|body| body.contains(test)))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.hash == other.0.hash && self.parts() == other.parts())
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash.hash(state);
    }
}
