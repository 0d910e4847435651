//! Operators and other elementwise functions.

use super::promotion::{Side, floats};
use super::{Array, Operand};
use crate::DType;
use minxla_compiler::ops::{Binary, Relation, Unary};
use minxla_compiler::{Term, composite};

macro_rules! functions {
    ($apply:expr; $($name:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self) -> Self {
            self.map(stringify!($name), |x| Ok($apply(x, Unary::$op)))
        }
    )*};
}

/// For functions that leave alone the types which the primitive does not take.
fn where_needed(x: Term, op: Unary) -> Term {
    match x.dtype() {
        dtype if op.takes(dtype) => x.apply(op),
        dtype if dtype.is_complex() => x.real().apply(op).plus_i(x.imaginary().apply(op)),
        _ => x,
    }
}

fn on_floats(x: Term, op: Unary) -> Term {
    floats(x).apply(op)
}

macro_rules! composites {
    ($($name:ident $function:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self) -> Self {
            self.map(stringify!($name), |x| Ok(composite::$function(floats(x))))
        }
    )*};
}

/// By repeated squaring, so that it has every derivative at 0.
fn whole_power(x: Term, power: i128) -> Term {
    match power {
        ..0 => x.like(1.0) / whole_power(x, -power),
        0 => x.like(1.0),
        1 => x,
        _ if power % 2 == 0 => whole_power(x * x, power / 2),
        _ => whole_power(x * x, power / 2) * x,
    }
}

/// The remainder that has the sign of `y`.
fn modulo<'t>(x: Term<'t>, y: Term<'t>) -> Term<'t> {
    let (rest, zero) = (x.with(Binary::Rem, y), x.like(0.0));
    let differs = rest.is(Relation::Lt, zero) ^ y.is(Relation::Lt, zero);
    (differs & rest.is(Relation::Ne, zero)).select(rest + y, rest)
}

macro_rules! comparisons {
    ($($name:ident $relation:ident $symbol:literal,)*) => {$(
        #[doc = concat!("The `bool` array `self ", $symbol, " other`.")]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            let sides = [self.side(), other.side()];
            Self::combine(stringify!($name), sides, None, |x| x[0].is(Relation::$relation, x[1]))
        }
    )*};
}

impl Array {
    functions! { Term::apply;
        sign Sign "-1, 0 or 1, by the sign of each element.",
    }

    functions! { where_needed;
        abs Abs "The magnitude of each element.",
        floor Floor "Each element rounded down.",
        ceil Ceil "Each element rounded up.",
        round Round "Each element rounded to the nearest integer, with ties to even.",
    }

    functions! { on_floats;
        sqrt Sqrt "`√x`",
        rsqrt Rsqrt "`1 / √x`",
        exp Exp "`e^x`",
        expm1 Expm1 "`e^x - 1`, accurate near 0.",
        log Log "The natural logarithm.",
        log1p Log1p "`log(1 + x)`, accurate near 0.",
        tanh Tanh "The hyperbolic tangent.",
        sin Sin "The sine.",
        cos Cos "The cosine.",
        tan Tan "The tangent.",
    }

    composites! {
        asin asin "The inverse sine.",
        acos acos "The inverse cosine.",
        atan atan "The inverse tangent.",
        sinh sinh "The hyperbolic sine.",
        cosh cosh "The hyperbolic cosine.",
        asinh asinh "The inverse hyperbolic sine.",
        acosh acosh "The inverse hyperbolic cosine.",
        atanh atanh "The inverse hyperbolic tangent.",
        exp2 exp2 "`2^x`",
        log2 log2 "The binary logarithm.",
        log10 log10 "The decimal logarithm.",
        erf erf "The error function.",
        sigmoid logistic "`1 / (1 + e^-x)`",
        is_finite is_finite "Whether each element is neither infinite nor NaN.",
    }

    comparisons! {
        equal Eq "==", not_equal Ne "!=",
        less Lt "<", less_equal Le "<=",
        greater Gt ">", greater_equal Ge ">=",
    }

    #[track_caller]
    fn binary(name: &str, op: Binary, sides: [Side; 2]) -> Self {
        Self::combine(name, sides, None, |x| x[0].with(op, x[1]))
    }

    /// The greater of each two elements, or NaN if either is.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Self {
        Self::binary("maximum", Binary::Max, [self.side(), other.side()])
    }

    /// The lesser of each two elements, or NaN if either is.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Self {
        Self::binary("minimum", Binary::Min, [self.side(), other.side()])
    }

    /// Each element, moved into the range from `low` to `high`.
    #[track_caller]
    pub fn clip(&self, low: impl Operand, high: impl Operand) -> Self {
        self.maximum(low).minimum(high)
    }

    /// Each element to the power `exponent`.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        match exponent.side() {
            Side::Integer(power) if self.dtype().is_ok_and(DType::is_inexact) => {
                self.map("pow", |x| Ok(whole_power(x, power)))
            }
            exponent => Self::combine("pow", [self.side(), exponent], None, |x| {
                match x[0].dtype().is_inexact() {
                    true => x[0].with(Binary::Pow, x[1]),
                    false => composite::integer_power(x[0], x[1]),
                }
            }),
        }
    }

    /// The complex numbers that have these real parts, and those `imaginary` ones.
    #[track_caller]
    pub fn complex(&self, imaginary: impl Operand) -> Self {
        Self::combine("complex", [self.side(), imaginary.side()], None, |x| {
            let dtype = floats(x[0]).dtype().accumulator();
            x[0].convert(dtype).plus_i(x[1].convert(dtype))
        })
    }

    /// The real part of each element.
    #[track_caller]
    pub fn real(&self) -> Self {
        self.map("real", |x| Ok(x.real()))
    }

    /// The imaginary part of each element.
    #[track_caller]
    pub fn imag(&self) -> Self {
        self.map("imag", |x| Ok(x.imaginary()))
    }

    /// The complex conjugate of each element.
    #[track_caller]
    pub fn conj(&self) -> Self {
        self.map("conj", |x| Ok(x.conj()))
    }

    /// The angle of each element from the positive real axis, from -π to π.
    #[track_caller]
    pub fn angle(&self) -> Self {
        self.map("angle", |x| Ok(floats(x).imaginary().with(Binary::Atan2, floats(x).real())))
    }

    /// `x²`
    #[track_caller]
    pub fn square(&self) -> Self {
        self.map("square", |x| Ok(x * x))
    }

    /// The angle of the point that is `x` across and this far up.
    #[track_caller]
    pub fn atan2(&self, x: impl Operand) -> Self {
        Self::combine("atan2", [self.side(), x.side()], None, |x| {
            floats(x[0]).with(Binary::Atan2, floats(x[1]))
        })
    }

    /// The quotient rounded down, which for integers is an integer: Python's `//`.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Self {
        Self::combine("floor_divide", [self.side(), other.side()], None, |x| {
            let rest = x[0].with(Binary::Rem, x[1]);
            let is_over = modulo(x[0], x[1]).is(Relation::Ne, rest);
            where_needed((x[0] - rest) / x[1] - is_over.convert(x[0].dtype()), Unary::Round)
        })
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Self {
        self.map("is_nan", |x| Ok(x.is(Relation::Ne, x)))
    }

    /// `max(x, 0)`, whose derivative at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Self {
        self.map("relu", |x| Ok(x.is(Relation::Le, x.like(0.0)).select(x.like(0.0), x)))
    }

    /// `a` where this array is true and `b` elsewhere: NumPy's `where`.
    #[track_caller]
    pub fn select(&self, a: impl Operand, b: impl Operand) -> Self {
        Self::combine("select", [a.side(), b.side()], Some(self), |x| {
            x[2].convert(DType::Bool).select(x[0], x[1])
        })
    }

    /// The same values in another type. Floats become integers by truncating and saturating, and
    /// complex numbers become real by dropping their imaginary parts.
    #[track_caller]
    pub fn astype(&self, dtype: DType) -> Self {
        self.map("astype", |x| Ok(x.convert(dtype)))
    }
}

/// Integers divide to floats, as in NumPy, so a number need not fit the array's own type.
#[track_caller]
fn divide(sides: [Side; 2]) -> Array {
    let has_number = sides.iter().any(|side| side.array().is_none());
    let sides = sides.map(|side| match side {
        Side::Array(array) if has_number => Side::Array(array.map("div", |x| Ok(floats(x)))),
        other => other,
    });
    Array::combine("div", sides, None, |x| floats(x[0]) / floats(x[1]))
}

/// With one float type and one integer type on the left, a literal there has only one meaning.
macro_rules! operators {
    ($sides:ident; $($trait:ident $method:ident $body:expr,)*) => {$(
        operators!(@ $sides $trait $method $body; [T: Operand] Array, T);
        operators!(@ $sides $trait $method $body; [T: Operand] &Array, T);
        operators!(@ $sides $trait $method $body; [] f64, Array);
        operators!(@ $sides $trait $method $body; [] f64, &Array);
        operators!(@ $sides $trait $method $body; [] i64, Array);
        operators!(@ $sides $trait $method $body; [] i64, &Array);
    )*};
    (@ $sides:ident $trait:ident $method:ident $body:expr; [$($bound:tt)*] $left:ty, $right:ty) => {
        impl<$($bound)*> std::ops::$trait<$right> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: $right) -> Array {
                let $sides = [self.side(), other.side()];
                $body
            }
        }
    };
}

operators! { sides;
    Add add Array::binary("add", Binary::Add, sides),
    Sub sub Array::binary("sub", Binary::Sub, sides),
    Mul mul Array::binary("mul", Binary::Mul, sides),
    Div div divide(sides),
    Rem rem Array::combine("rem", sides, None, |x| modulo(x[0], x[1])),
    Shl shl Array::binary("shl", Binary::ShiftLeft, sides),
    Shr shr Array::combine("shr", sides, None, |x| match x[0].dtype().is_signed() {
        true => x[0].with(Binary::ShiftRightArithmetic, x[1]),
        false => x[0] >> x[1],
    }),
    BitAnd bitand Array::binary("bitand", Binary::And, sides),
    BitOr bitor Array::binary("bitor", Binary::Or, sides),
    BitXor bitxor Array::binary("bitxor", Binary::Xor, sides),
}

macro_rules! prefixes {
    ($($trait:ident $method:ident for $($ty:ty),*;)*) => {$($(
        impl std::ops::$trait for $ty {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                self.map(stringify!($method), |x| Ok(x.apply(Unary::$trait)))
            }
        }
    )*)*};
}

prefixes! {
    Neg neg for Array, &Array;
    Not not for Array, &Array;
}
