//! Decision trees, run as data: compile time and code size do not grow with them.

use crate::jit::{Compare, Derivative, External, Fault, Result, Slice, SliceMut, Type};
use crate::onnx::ensure;

/// Where a branch leads.
#[derive(Debug, Clone, Copy)]
pub enum Child {
    Split(usize),
    Leaf(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Split {
    pub feature: usize,
    pub test: Compare,
    pub threshold: f64,
    /// Whether NaN takes the true branch whatever the test says.
    pub missing_is_true: bool,
    pub if_true: Child,
    pub if_false: Child,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Average,
    Min,
    Max,
}

/// Trees as a file describes them, not yet checked.
#[derive(Debug, Default)]
pub struct Trees {
    pub roots: Vec<Child>,
    pub splits: Vec<Split>,
    /// The `(target, weight)` pairs of each leaf.
    pub leaves: Vec<Vec<(usize, f64)>>,
}

/// A split whose next node is looked up, not branched to. Indices past the last node are leaves.
#[derive(Debug)]
struct Node {
    threshold: f64,
    feature: usize,
    /// For a feature below, at and above the threshold, and for NaN.
    next: [u32; 4],
}

/// Takes `[rows, features]` to `[rows, targets]`.
#[derive(Debug)]
pub struct Forest {
    roots: Vec<u32>,
    nodes: Vec<Node>,
    /// Where each leaf's votes start, and where the last one's end.
    leaf_starts: Vec<usize>,
    votes: Vec<(usize, f64)>,
    aggregate: Aggregate,
    features: usize,
    result: [Type; 1],
}

impl Trees {
    fn check(&self, features: usize, targets: usize) -> Result<()> {
        let exists = |child: &Child| match *child {
            Child::Split(at) => at < self.splits.len(),
            Child::Leaf(at) => at < self.leaves.len(),
        };
        let mut children = self.splits.iter().flat_map(|split| [&split.if_true, &split.if_false]).chain(&self.roots);
        ensure!(children.all(exists), "a tree refers to a node that does not exist");
        ensure!(self.splits.len() + self.leaves.len() < u32::MAX as usize, "the trees pass the limit of 2^32 nodes");
        let reads_inside = self.splits.iter().all(|split| split.feature < features);
        ensure!(reads_inside, "a tree reads a feature that the input, with {features}, does not have");
        let votes_inside = self.leaves.iter().flatten().all(|&(target, _)| target < targets);
        ensure!(votes_inside, "a leaf adds to a target that the result, with {targets}, does not have");
        ensure!(self.is_acyclic(), "a tree has a cycle");
        Ok(())
    }

    /// Whether removing splits that have no parent left removes them all.
    fn is_acyclic(&self) -> bool {
        let below = |at: usize| {
            let children = [self.splits[at].if_true, self.splits[at].if_false].into_iter();
            children.filter_map(|child| if let Child::Split(at) = child { Some(at) } else { None })
        };
        let mut parents = vec![0usize; self.splits.len()];
        (0..parents.len()).flat_map(below).for_each(|child| parents[child] += 1);
        let mut free: Vec<_> = (0..parents.len()).filter(|&at| parents[at] == 0).collect();
        while let Some(at) = free.pop() {
            for child in below(at) {
                parents[child] -= 1;
                free.extend((parents[child] == 0).then_some(child));
            }
        }
        parents.iter().all(|&count| count == 0)
    }

    fn index(&self, child: Child) -> u32 {
        match child {
            Child::Split(at) => at as u32,
            Child::Leaf(at) => (self.splits.len() + at) as u32,
        }
    }

    fn node(&self, split: &Split) -> Node {
        let missing = split.missing_is_true || split.test == Compare::Ne;
        let [below, at, above] = match split.test {
            _ if split.threshold.is_nan() => [split.test == Compare::Ne; 3],
            Compare::Lt => [true, false, false],
            Compare::Le => [true, true, false],
            Compare::Eq => [false, true, false],
            Compare::Ne => [true, false, true],
            Compare::Ge => [false, true, true],
            Compare::Gt => [false, false, true],
        };
        let next =
            [below, at, above, missing].map(|holds| self.index(if holds { split.if_true } else { split.if_false }));
        Node { threshold: split.threshold, feature: split.feature, next }
    }
}

impl Forest {
    /// `result` is a matrix of floats with one column per target.
    pub fn new(trees: &Trees, aggregate: Aggregate, features: usize, result: Type) -> Result<Self> {
        ensure!(result.shape[1] > 0, "the trees have no target");
        trees.check(features, result.shape[1])?;
        let ends = trees.leaves.iter().scan(0, |end, leaf| {
            *end += leaf.len();
            Some(*end)
        });
        Ok(Self {
            roots: trees.roots.iter().map(|&root| trees.index(root)).collect(),
            nodes: trees.splits.iter().map(|split| trees.node(split)).collect(),
            leaf_starts: [0].into_iter().chain(ends).collect(),
            votes: trees.leaves.concat(),
            aggregate,
            features,
            result: [result],
        })
    }

    /// The votes of the leaf that each tree reaches, in the trees' order.
    fn visit(&self, row: &[f64], mut count: impl FnMut(usize, f64)) {
        // Several trees descend together, so that the processor overlaps their loads.
        const LANES: usize = 8;
        for roots in self.roots.chunks(LANES) {
            let mut lanes = [u32::MAX; LANES];
            lanes[..roots.len()].copy_from_slice(roots);
            let mut descending = true;
            while std::mem::take(&mut descending) {
                for at in &mut lanes {
                    let Some(node) = self.nodes.get(*at as usize) else { continue };
                    let x = row[node.feature];
                    let outcome = usize::from(x >= node.threshold) + usize::from(x > node.threshold);
                    *at = node.next[if x.is_nan() { 3 } else { outcome }];
                    descending = true;
                }
            }
            for leaf in lanes[..roots.len()].iter().map(|&at| at as usize - self.nodes.len()) {
                let votes = &self.votes[self.leaf_starts[leaf]..self.leaf_starts[leaf + 1]];
                votes.iter().for_each(|&(target, weight)| count(target, weight));
            }
        }
    }

    fn score(&self, row: &[f64], scores: &mut [f64]) {
        if let Aggregate::Sum | Aggregate::Average = self.aggregate {
            scores.fill(0.0);
            self.visit(row, |target, weight| scores[target] += weight);
            if self.aggregate == Aggregate::Average {
                scores.iter_mut().for_each(|score| *score /= self.roots.len().max(1) as f64);
            }
            return;
        }
        // NaN marks a target without votes: `min` and `max` pass over it.
        let better = if self.aggregate == Aggregate::Min { f64::min } else { f64::max };
        scores.fill(f64::NAN);
        self.visit(row, |target, weight| scores[target] = better(scores[target], weight));
        scores.iter_mut().filter(|score| score.is_nan()).for_each(|score| *score = 0.0);
    }
}

impl External for Forest {
    fn name(&self) -> String {
        format!("forest of {} trees", self.roots.len())
    }

    fn result_types(&self) -> &[Type] {
        &self.result
    }

    fn derivative(&self) -> Derivative {
        Derivative::Zero
    }

    fn call(&self, args: &[Slice<'_>], results: &mut [SliceMut<'_>]) -> Result<(), Fault> {
        let ([Slice::F64(x)], [SliceMut::F64(scores)]) = (args, results) else {
            return Err(Fault::Check("a forest takes and gives one float64 matrix".into()));
        };
        for (row, scores) in scores.chunks_mut(self.result[0].shape[1]).enumerate() {
            self.score(&x[row * self.features..][..self.features], scores);
        }
        Ok(())
    }
}
