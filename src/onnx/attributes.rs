//! Typed access to a node's attributes. One that no getter has asked for makes the walk refuse the node.

use std::cell::Cell;

use super::node::Node;
use super::schema::{AttributeProto, GraphProto};
use super::{Elem, refuse};
use crate::jit::{Error, Result, Tensor};

pub struct Attribute<'m> {
    pub name: &'m str,
    /// In a function, the caller's attribute that this one refers to.
    pub proto: &'m AttributeProto,
    pub read: Cell<bool>,
}

/// A Rust type that an attribute can be read as.
pub trait AttributeValue<'m>: Sized {
    const EXPECTED: &'static str;
    fn read(attribute: &'m AttributeProto) -> Option<Self>;
}

/// The numbers of `AttributeProto.type`.
pub const FLOAT: i32 = 1;
const INT: i32 = 2;
const STRING: i32 = 3;
pub const FLOATS: i32 = 6;
const INTS: i32 = 7;
const STRINGS: i32 = 8;

/// Writers that follow proto3 leave out a zero, and the oldest leave out the type.
fn holds(attribute: &AttributeProto, kind: i32, filled: bool) -> bool {
    attribute.r#type() == kind || (attribute.r#type() == 0 && filled)
}

macro_rules! attribute_values {
    ($($ty:ty, $expected:literal, |$a:ident| $read:expr;)*) => {$(
        impl<'m> AttributeValue<'m> for $ty {
            const EXPECTED: &'static str = $expected;
            fn read($a: &'m AttributeProto) -> Option<Self> {
                $read
            }
        }
    )*};
}

attribute_values! {
    i64, "an integer", |a| holds(a, INT, a.i.is_some()).then(|| a.i());
    usize, "an integer of 0 or more", |a| i64::read(a)?.try_into().ok();
    bool, "0 or 1", |a| i64::read(a).filter(|i| matches!(i, 0 | 1)).map(|i| i == 1);
    f64, "a float", |a| holds(a, FLOAT, a.f.is_some()).then(|| a.f().into());
    &'m str, "text", |a| str::from_utf8(a.s()).ok().filter(|_| holds(a, STRING, a.s.is_some()));
    Vec<i64>, "a list of integers", |a| holds(a, INTS, !a.ints.is_empty()).then(|| a.ints.clone());
    Vec<usize>, "a list of integers of 0 or more",
        |a| Vec::<i64>::read(a)?.into_iter().map(|i| i.try_into().ok()).collect();
    Vec<f64>, "a list of floats",
        |a| holds(a, FLOATS, !a.floats.is_empty()).then(|| a.floats.iter().map(|&x| x.into()).collect());
    Vec<&'m str>, "a list of texts",
        |a| holds(a, STRINGS, !a.strings.is_empty()).then(|| a.strings.iter().map(|s| str::from_utf8(s).ok()).collect())?;
    &'m GraphProto, "a graph", |a| a.g.as_deref();
    &'m AttributeProto, "present", |a| Some(a);
}

impl<'m> Node<'_, 'm> {
    /// The attribute, if the node has it.
    pub fn maybe<T: AttributeValue<'m>>(&self, name: &str) -> Result<Option<T>> {
        let Some(attribute) = self.attributes.iter().find(|attribute| attribute.name == name) else { return Ok(None) };
        attribute.read.set(true);
        match T::read(attribute.proto) {
            None => refuse!("attribute `{name}` must be {}", T::EXPECTED),
            value => Ok(value),
        }
    }

    /// The attribute, or the specification's default.
    pub fn attr<T: AttributeValue<'m>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.maybe(name)?.unwrap_or(default))
    }

    pub fn required<T: AttributeValue<'m>>(&self, name: &str) -> Result<T> {
        self.maybe(name)?.ok_or_else(|| Error::Invalid(format!("attribute `{name}` is missing")))
    }

    /// What `choices` pairs with a text attribute. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.maybe::<&str>(name)?;
        match choices.iter().find(|(known, _)| given.is_none_or(|given| given == *known)) {
            Some(&(_, chosen)) => Ok(chosen),
            None => {
                let known: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
                refuse!("attribute `{name}` is {:?}, but only {known:?} are supported", given.unwrap_or_default())
            }
        }
    }

    /// An attribute that names an element type, such as `to` or `dtype`.
    pub fn elem_attr(&self, name: &str) -> Result<Option<Elem>> {
        self.maybe(name)?.map(Elem::from_code).transpose()
    }

    /// A tensor attribute, in the IR type that holds its declared type.
    pub fn tensor_attr(&self, name: &str) -> Result<Option<(Tensor, Elem)>> {
        let Some(attribute) = self.maybe::<&AttributeProto>(name)? else { return Ok(None) };
        let (tensor, elem) = match (&attribute.t, &attribute.sparse_tensor) {
            (Some(dense), _) => self.importer.model.tensor(dense)?,
            (_, Some(sparse)) => self.importer.model.sparse_tensor(sparse)?,
            _ => refuse!("attribute `{name}` must be a tensor"),
        };
        Ok(Some((tensor.converted(self.dtype_of(elem)), elem)))
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore(&self, names: &[&str]) {
        self.attributes.iter().filter(|attribute| names.contains(&attribute.name)).for_each(|a| a.read.set(true));
    }
}
