//! A branch whose two sides give items.

use super::already_reported;
use super::mold::{self, Mold};
use crate::jit::{Error, Region, Result, Value};
use crate::onnx::item::Item;
use crate::onnx::node::Node;
use crate::onnx::{ensure, refuse};

struct Side {
    region: Region,
    items: Vec<Option<Item>>,
    molds: Vec<Mold>,
}

/// Lowers `side(true)` and `side(false)`, or only the one taken if the condition is constant.
/// A side gives `None` for a result that nothing reads when that side is taken.
pub fn branch<'a, 'm>(
    n: &mut Node<'a, 'm>,
    condition: Value,
    mut side: impl FnMut(&mut Node<'a, 'm>, bool) -> Result<Vec<Option<Item>>>,
) -> Result<Vec<Item>> {
    if let Some(known) = n.splat(condition) {
        return Ok(side(n, known.bool())?.into_iter().map(|item| item.unwrap_or(Item::Nothing)).collect());
    }
    let mut lower = |taken| {
        let (region, items) = n.scoped(&[], |n, _| {
            let items = side(n, taken)?;
            Ok((items.iter().flatten().flat_map(|item| item.parts().2).collect(), items))
        })?;
        let molds = items.iter().map(|item| Mold::of(n, item.as_ref().unwrap_or(&Item::Nothing))).collect();
        Ok(Side { region, items, molds })
    };
    // Both are lowered before either is refused, so that the obstacles of both are found.
    let (yes, no): (Result<_>, Result<_>) = (lower(true), lower(false));
    let (yes, no) = match (yes, no) {
        (Ok(_), Err(error)) | (Err(error), Ok(_)) if error == already_reported() => refuse!(
            "its condition is known only at run time, so both branches must load; if you need only the other, \
             fix the inputs that the condition depends on with `constants=`"
        ),
        (Err(limit @ Error::Limit(_)), _) | (_, Err(limit @ Error::Limit(_))) => return Err(limit),
        (yes, no) => (yes?, no?),
    };
    let molds = common_molds(&yes, &no)?;
    let regions = [yes.poured(n, &molds)?, no.poured(n, &molds)?];
    let results = n.if_regions(condition, &regions[0], &regions[1])?;
    let mut items = mold::items(n, &molds, &results)?;
    // What both sides agree on was there before, and may be a constant that shapes depend on.
    for (item, pair) in items.iter_mut().zip(yes.items.iter().zip(&no.items)) {
        if let (Some(a), Some(b)) = pair
            && a == b
        {
            *item = a.clone();
        }
    }
    Ok(items)
}

fn common_molds(yes: &Side, no: &Side) -> Result<Vec<Mold>> {
    ensure!(yes.items.len() == no.items.len(), "its branches give different numbers of outputs");
    let common = |slot: usize| {
        let (a, b) = (&yes.molds[slot], &no.molds[slot]);
        match (&yes.items[slot], &no.items[slot], a.join(b)) {
            (_, None, _) => Ok(a.clone()),
            (None, _, _) => Ok(b.clone()),
            (_, _, Some(joined)) => Ok(joined),
            _ => refuse!(
                "its branches give different shapes or types for output {slot}: {a}, and {b}. Make them agree, \
                 or fix the inputs that the condition depends on with `constants=`"
            ),
        }
    };
    (0..yes.items.len()).map(common).collect()
}

impl Side {
    fn poured(&self, n: &mut Node, molds: &[Mold]) -> Result<Region> {
        if self.molds == molds {
            return Ok(self.region.clone());
        }
        let pour = |n: &mut Node, _: &[Value]| {
            let values = n.inline(&self.region.function, &self.region.captured)?;
            let mut results = Vec::new();
            for ((item, given), mold) in mold::items(n, &self.molds, &values)?.iter().zip(&self.items).zip(molds) {
                results.extend(if given.is_some() { mold.pour(n, item)? } else { mold.zeros(n)? });
            }
            Ok((results, ()))
        };
        Ok(n.scoped(&[], pour)?.0)
    }
}
