//! Cuts long code into functions of bounded size, since Cranelift's time grows faster than a function does.

use super::steps::Step;

const LONGEST: usize = 1000;

/// The functions, with the entry last. Each calls only earlier ones.
pub fn outline(mut steps: Vec<Step>) -> Vec<Vec<Step>> {
    let mut functions = Vec::new();
    shorten(&mut steps, &mut functions);
    functions.push(steps);
    functions
}

/// Moves runs of the steps into new functions if there are too many, and says how many are left.
fn shorten(steps: &mut Vec<Step>, functions: &mut Vec<Vec<Step>>) -> usize {
    let mut length =
        |step: &mut Step| 1 + step.nested_mut().iter_mut().map(|body| shorten(body, functions)).sum::<usize>();
    let lengths: Vec<_> = steps.iter_mut().map(&mut length).collect();
    let total = lengths.iter().sum();
    if total <= LONGEST {
        return total;
    }
    let mut room = 0;
    for (step, length) in std::mem::take(steps).into_iter().zip(lengths) {
        if length > room {
            steps.push(Step::Call(functions.len()));
            functions.push(Vec::new());
            room = LONGEST;
        }
        room = room.saturating_sub(length);
        functions.last_mut().expect("one was just opened").push(step);
    }
    steps.len()
}
