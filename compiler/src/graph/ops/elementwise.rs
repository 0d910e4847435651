//! Functions of the elements at one position. All arguments have the shape of the result.

use super::{Member, Rules, Site, exactly, require};
use crate::types::Specials;
use crate::{DType, Scalar, Term, Type};

/// An elementwise operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    /// A function of one element.
    Unary(Unary),
    /// A function of two elements of one type.
    Binary(Binary),
    /// A comparison. NaN is unequal to everything, and neither less nor greater. Complex numbers
    /// are ordered by their real parts, and then by their imaginary ones.
    Compare(Relation),
    /// The second argument where the first is true, and the third elsewhere.
    Select,
    /// `a × b + c` for floats, rounded once. The 16-bit floats are first rounded to f32.
    Fma,
    /// The same value in another type, as [`Scalar::convert`] gives it.
    Convert(DType),
    /// The same bits in another type of that width.
    Bitcast(DType),
    /// What takes complex numbers apart, or puts them together.
    Complex(ComplexOp),
}

/// An operation between complex numbers and their parts. No kernel sees one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ComplexOp {
    /// The real part.
    Real,
    /// The imaginary part.
    Imaginary,
    /// The number that has two arguments as its parts.
    Join,
}

/// The types that an operation takes.
type Domain = fn(DType) -> bool;
const ANY: Domain = |_| true;
const NUMBERS: Domain = |dtype| dtype != DType::Bool;
const SIGNED: Domain = |dtype| dtype.is_signed() || dtype.is_inexact();
const INEXACT: Domain = DType::is_inexact;
const REALS: Domain = |dtype| dtype.is_integer() || dtype.is_float();
const FLOATS: Domain = DType::is_float;
const INTEGERS: Domain = DType::is_integer;
const BITS: Domain = |dtype| !dtype.is_inexact();

macro_rules! operations {
    ($(#[$doc:meta])* $family:ident { $($variant:ident $name:literal $domain:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $family {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $family {
            /// Every one of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in StableHLO.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// Whether it works on elements of `dtype`.
            pub fn takes(self, dtype: DType) -> bool {
                [$($domain),*][self as usize](dtype)
            }
        }
    };
}

operations! {
    /// A function of one element.
    Unary {
        Neg "negate" NUMBERS,
        Abs "abs" SIGNED,
        Sign "sign" SIGNED,
        Not "not" BITS,
        Floor "floor" FLOATS,
        Ceil "ceil" FLOATS,
        Round "round_nearest_even" FLOATS,
        Sqrt "sqrt" INEXACT,
        Rsqrt "rsqrt" INEXACT,
        Exp "exponential" INEXACT,
        Expm1 "exponential_minus_one" INEXACT,
        Log "log" INEXACT,
        Log1p "log_plus_one" INEXACT,
        Tanh "tanh" INEXACT,
        Sin "sine" INEXACT,
        Cos "cosine" INEXACT,
        Tan "tan" INEXACT,
        CountOnes "popcnt" INTEGERS,
        LeadingZeros "count_leading_zeros" INTEGERS,
    }
}

operations! {
    /// A function of two elements. As in XLA, integers wrap, `x / 0` has every bit set, `x % 0` is
    /// `x`, and a shift by the width or more shifts everything out. On `bool`, add is or.
    Binary {
        Add "add" ANY,
        Sub "subtract" NUMBERS,
        Mul "multiply" ANY,
        Div "divide" NUMBERS,
        Rem "remainder" REALS,
        Pow "power" INEXACT,
        Atan2 "atan2" INEXACT,
        Max "maximum" ANY,
        Min "minimum" ANY,
        And "and" BITS,
        Or "or" BITS,
        Xor "xor" BITS,
        ShiftLeft "shift_left" INTEGERS,
        ShiftRightLogical "shift_right_logical" INTEGERS,
        ShiftRightArithmetic "shift_right_arithmetic" INTEGERS,
    }
}

operations! {
    /// A direction of comparison.
    Relation { Eq "EQ" ANY, Ne "NE" ANY, Lt "LT" ANY, Le "LE" ANY, Gt "GT" ANY, Ge "GE" ANY, }
}

impl Binary {
    /// Where a reduction by it starts, if it is associative and commutative.
    pub fn identity(self, dtype: DType) -> Option<Scalar> {
        match self {
            _ if !self.takes(dtype) => None,
            Self::Add | Self::Or | Self::Xor => Some(Scalar::from_int(dtype, 0)),
            Self::Mul => Some(Scalar::from_int(dtype, 1)),
            Self::And => Some(Scalar::from_int(dtype, -1)),
            Self::Max if dtype == DType::Bool => Some(Scalar::from_int(dtype, 0)),
            Self::Max => Some(extreme(dtype, f64::NEG_INFINITY)),
            Self::Min => Some(extreme(dtype, f64::INFINITY)),
            _ => None,
        }
    }
}

/// The element that is furthest towards an `infinity`.
fn extreme(dtype: DType, infinity: f64) -> Scalar {
    match dtype.format() {
        Some(format) if format.is_scale() && infinity < 0.0 => Scalar::from_bits(dtype, 0),
        Some(format) if format.specials != Specials::Ieee => {
            Scalar::from_f64(dtype, format.decode(format.max_code()).copysign(infinity))
        }
        _ if dtype.is_complex() => {
            Scalar::from_parts([Scalar::from_f64(dtype.real(), infinity); 2])
        }
        _ => Scalar::from_f64(dtype, infinity),
    }
}

impl Elementwise {
    /// Whether it is an instruction or two, and so costs a kernel no more than a load would.
    pub(crate) fn is_cheap(self) -> bool {
        use Binary::{Add, And, Max, Min, Mul, Or, Sub};
        matches!(
            self,
            Self::Binary(Add | Sub | Mul | Max | Min | And | Or)
                | Self::Unary(Unary::Neg | Unary::Abs | Unary::Not)
                | Self::Compare(_)
                | Self::Select
                | Self::Convert(_)
        )
    }
}

impl Rules for Elementwise {
    fn name(&self) -> &'static str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(_) => "compare",
            Self::Select => "select",
            Self::Fma => "fma",
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast_convert",
            Self::Complex(ComplexOp::Real) => "real",
            Self::Complex(ComplexOp::Imaginary) => "imag",
            Self::Complex(ComplexOp::Join) => "complex",
        }
    }

    fn infer(&self, args: &[&Type]) -> Result<Type, String> {
        let (x, y) = match self {
            Self::Binary(_) | Self::Compare(_) | Self::Complex(ComplexOp::Join) => {
                exactly(args).map(|[x, y]| (x, y))?
            }
            Self::Select | Self::Fma => exactly(args).map(|[_, x, y]| (x, y))?,
            _ => exactly(args).map(|[x]| (x, x))?,
        };
        require!(x == y && args[0].shape == x.shape, "the arguments do not match");
        let (takes, dtype) = match *self {
            Self::Unary(Unary::Abs) => (Unary::Abs.takes(x.dtype), x.dtype.real()),
            Self::Unary(op) => (op.takes(x.dtype), x.dtype),
            Self::Binary(op) => (op.takes(x.dtype), x.dtype),
            Self::Compare(relation) => (relation.takes(x.dtype), DType::Bool),
            Self::Select => (args[0].dtype == DType::Bool, x.dtype),
            Self::Fma => (args[0] == x && FLOATS(x.dtype), x.dtype),
            Self::Convert(to) => (true, to),
            Self::Bitcast(to) => {
                let is_as_wide = to.as_integer(false) == x.dtype.as_integer(false);
                (is_as_wide && REALS(to) && REALS(x.dtype) || to == x.dtype && INEXACT(to), to)
            }
            Self::Complex(ComplexOp::Join) => {
                (x.dtype == x.dtype.complex().real(), x.dtype.complex())
            }
            Self::Complex(_) => (x.dtype.is_complex(), x.dtype.real()),
        };
        require!(takes, "it does not take {}", args[0].dtype);
        Ok(Type::new(dtype, &x.shape[..]))
    }

    fn derivative<'t>(&self, site: &Site<'_, 't>, index: usize, t: Term<'t>) -> Option<Term<'t>> {
        use {Binary::*, Unary::*};
        let (x, other, y) = (site.args[index], site.args[site.args.len() - 1 - index], site.result);
        Some(match *self {
            Self::Unary(op) => match op {
                Neg => -t,
                Abs if x.dtype().is_complex() => (t * x.apply(Sign).conj()).real(),
                // Only a change of the angle moves it.
                Sign if x.dtype().is_complex() => {
                    let size = x.abs().equals(0.0).select(x.abs().like(1.0), x.abs());
                    let turn = (t * y.conj()).imaginary() / size;
                    size.like(0.0).plus_i(turn) * y
                }
                Abs => x.is(Relation::Ge, x.like(0.0)).select(t, -t),
                Sqrt => t * (y.like(0.5) / y),
                Rsqrt => t * (y / x * -0.5),
                Exp => t * y,
                Expm1 => t * (y + 1.0),
                Log => t / x,
                Log1p => t / (x + 1.0),
                Tanh => t * ((y + 1.0) * (-y + 1.0)),
                Sin => t * x.apply(Cos),
                Cos => t * -x.apply(Sin),
                Tan => t * (y * y + 1.0),
                Sign | Not | Floor | Ceil | Round | CountOnes | LeadingZeros => return None,
            },
            Self::Binary(op) => match (op, index) {
                (Add, _) | (Sub | Rem, 0) => t,
                (Sub, _) => -t,
                (Mul, _) | (Div, 0) => site.replacing(index, t),
                (Div, _) => t * -(y / x),
                (Rem, _) => t * ((y - other) / x).apply(Round),
                (Pow, 0) => {
                    let slope = other * x.with(Pow, other - 1.0);
                    t * other.is(Relation::Eq, y.like(0.0)).select(y.like(0.0), slope)
                }
                (Pow, _) => {
                    let base = other.is(Relation::Eq, y.like(0.0)).select(y.like(1.0), other);
                    t * (base.apply(Log) * y)
                }
                (Atan2, 0) => t * (other / (x * x + other * other)),
                (Atan2, _) => t * -(other / (x * x + other * other)),
                // A tie shares the derivative equally.
                (Max | Min, _) => {
                    let share = other.is(Relation::Eq, y).select(y.like(0.5), y.like(1.0));
                    t * x.is(Relation::Eq, y).select(share, y.like(0.0))
                }
                (And | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, _) => {
                    return None;
                }
            },
            Self::Select => chosen(site, index, t),
            Self::Fma if index == 2 => t,
            Self::Fma => t * site.args[1 - index],
            Self::Complex(ComplexOp::Join) if index == 0 => t.plus_i(x.like(0.0)),
            Self::Complex(ComplexOp::Join) => x.like(0.0).plus_i(t),
            Self::Convert(_) | Self::Complex(_) => site.replacing(0, t),
            Self::Compare(_) | Self::Bitcast(_) => return None,
        })
    }

    fn transpose<'t>(&self, site: &Site<'_, 't>, index: usize, ct: Term<'t>) -> Option<Term<'t>> {
        match (*self, index) {
            (Self::Unary(Unary::Neg), _) => Some(-ct),
            (Self::Binary(Binary::Add), _) => Some(ct),
            (Self::Binary(Binary::Mul), _) | (Self::Binary(Binary::Div), 0) => {
                Some(site.replacing(index, ct))
            }
            (Self::Select, _) => Some(chosen(site, index, ct)),
            // As in JAX, the transpose takes no conjugate: a cotangent `c` stands for `t ↦ Re(c t)`.
            (Self::Convert(_) | Self::Complex(ComplexOp::Real), _) => {
                Some(ct.convert(site.args[0].dtype()))
            }
            (Self::Complex(ComplexOp::Imaginary), _) => Some(ct.like(0.0).plus_i(-ct)),
            (Self::Complex(ComplexOp::Join), 0) => Some(ct.real()),
            (Self::Complex(ComplexOp::Join), _) => Some(-ct.imaginary()),
            _ => None,
        }
    }

    fn batch<'t>(&self, size: usize, args: &[Member<'t>]) -> Term<'t> {
        args[0].term.trace().apply(*self, &Vec::from_iter(args.iter().map(|it| it.mapped(size))))
    }
}

/// `term` where a select takes its argument `index`, and zero elsewhere.
fn chosen<'t>(site: &Site<'_, 't>, index: usize, term: Term<'t>) -> Term<'t> {
    let (condition, zero) = (site.args[0], term.like(0.0));
    if index == 1 { condition.select(term, zero) } else { condition.select(zero, term) }
}
