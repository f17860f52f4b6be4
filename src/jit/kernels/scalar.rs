//! Functions of single numbers, for generated code to call.

use crate::jit::{Binary, Unary, math};

/// `None` only for `Not` and `Polygamma`.
pub fn scalar_unary(op: Unary) -> Option<extern "C" fn(f64) -> f64> {
    macro_rules! among {
        ($($name:ident)*) => {
            match op {
                $(Unary::$name => {
                    extern "C" fn call(x: f64) -> f64 {
                        math::unary(Unary::$name, x)
                    }
                    Some(call)
                })*
                Unary::Not | Unary::Polygamma(_) => None,
            }
        };
    }
    among!(Neg Abs Sign Floor Ceil Round Trunc Sqrt Cbrt Exp Expm1 Log Log2 Log10 Log1p Sin Cos Tan Asin Acos Atan
        Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Lgamma Gamma Sigmoid Softplus Relu Elu)
}

/// `None` for the operations that are a few instructions.
pub fn scalar_binary(op: Binary) -> Option<extern "C" fn(f64, f64) -> f64> {
    macro_rules! among {
        ($($name:ident)*) => {
            match op {
                $(Binary::$name => {
                    extern "C" fn call(a: f64, b: f64) -> f64 {
                        math::binary(Binary::$name, a, b)
                    }
                    Some(call)
                })*
                _ => None,
            }
        };
    }
    among!(Pow Mod Rem Atan2 Hypot)
}
