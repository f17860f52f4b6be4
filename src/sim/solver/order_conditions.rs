//! Butcher's order conditions, one for each rooted tree.

use super::vector::dot;

/// Some published coefficients have only 15 digits.
const TOLERANCE: f64 = 1e-11;

struct Tree {
    nodes: u32,
    /// The tree's factorial: the exact solution weighs the tree by its reciprocal.
    density: f64,
    /// The tree's weight at each stage.
    stages: Vec<f64>,
    /// The index of the last subtree on the root. Subtrees are added in order, so each tree arises once.
    last_child: usize,
}

/// The order of the method with the lower triangular rows `a` and weights `b`, looking no further than `limit`.
pub fn order(a: &[Vec<f64>], b: &[f64], limit: u32) -> u32 {
    let mut trees = vec![Tree { nodes: 1, density: 1.0, stages: vec![1.0; a.len()], last_child: 0 }];
    for nodes in 1..=limit {
        trees.extend(grown(a, &trees, nodes));
        let holds = |tree: &Tree| (dot(b, &tree.stages) - 1.0 / tree.density).abs() < TOLERANCE;
        if !trees.iter().filter(|tree| tree.nodes == nodes).all(holds) {
            return nodes - 1;
        }
    }
    limit
}

/// Every tree of that many nodes, as a smaller one with one more subtree on its root.
fn grown(a: &[Vec<f64>], trees: &[Tree], nodes: u32) -> Vec<Tree> {
    let mut found = Vec::new();
    for trunk in trees {
        let children = trees.iter().enumerate().skip(trunk.last_child);
        for (last_child, child) in children.filter(|(_, child)| trunk.nodes + child.nodes == nodes) {
            let stages = trunk.stages.iter().zip(a).map(|(weight, row)| weight * dot(row, &child.stages)).collect();
            let density = trunk.density / f64::from(trunk.nodes) * child.density * f64::from(nodes);
            found.push(Tree { nodes, density, stages, last_child });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trees_are_counted_once() {
        let mut trees = vec![Tree { nodes: 1, density: 1.0, stages: vec![], last_child: 0 }];
        let counts = (2..=8).map(|nodes| {
            let more = grown(&[], &trees, nodes);
            let count = more.len();
            trees.extend(more);
            count
        });
        assert_eq!(counts.collect::<Vec<_>>(), [1, 2, 4, 9, 20, 48, 115]);
    }
}
